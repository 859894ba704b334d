"""Rows of ONNX Runtime's own ops. Where its documentation is silent, they follow its CPU kernels."""

from refimpl.registry import import_all

import_all(__name__)
