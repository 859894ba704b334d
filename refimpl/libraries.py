"""The optional libraries, which are imported when they are needed, and their tensors."""

import sys
from importlib import import_module
from typing import Any

import numpy as np

from refimpl.errors import Unsupported
from refimpl.graph.dtypes import FLOAT8S, Array, as_dtype

# The types that PyTorch does not share with numpy, and the integers as which their bits are passed.
BY_BITS = {"bfloat16": "int16"} | {dtype.name: "uint8" for dtype in FLOAT8S}


def library(module: str, extra: str) -> Any:
    """An optional library."""
    try:
        return import_module(module)
    except ImportError as error:
        raise Unsupported(f"cannot import {module} ({error}). Run: pip install 'exactop[{extra}]'") from None


def is_pairs(theirs: Any) -> bool:
    """Whether a dtype of PyTorch's is the one with two float4 elements in each byte."""
    return str(theirs) == "torch.float4_e2m1fn_x2"


def as_array(tensor: Any) -> Array:
    """Anything that numpy can read, or a PyTorch tensor of any dtype on any device.

    A tensor of float4 pairs gives its elements, so its last axis is twice as long.
    """
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(tensor, torch.Tensor):
        return np.asarray(tensor)
    if is_pairs(tensor.dtype):
        pairs = np.atleast_1d(as_array(tensor.detach().view(torch.uint8)))
        codes = np.stack([pairs & 15, pairs >> 4], -1)
        return codes.reshape(*pairs.shape[:-1], 2 * pairs.shape[-1]).view(as_dtype("float4_e2m1fn"))
    if (name := str(tensor.dtype).removeprefix("torch.")) in BY_BITS:
        return as_array(tensor.detach().view(getattr(torch, BY_BITS[name]))).view(as_dtype(name))
    return np.asarray(tensor.numpy(force=True))
