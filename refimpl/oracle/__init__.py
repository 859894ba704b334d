"""The judgement of other results against the reference, with bounds derived from each op's error model."""

from refimpl.oracle.checking import assert_matches, check, compare
from refimpl.oracle.reports import Report

__all__ = ["Report", "assert_matches", "check", "compare"]
