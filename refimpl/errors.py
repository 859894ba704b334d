"""The error types. Every refusal, and every fault that a kernel or a checker reports, is an `Error`."""


class Error(Exception):
    """Something that exactop refuses or has found. The message names the cause."""


class Unsupported(Error):
    """A valid program that a backend, a target or the importer cannot handle."""
