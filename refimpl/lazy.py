"""Lazy exports, so that importing a package does not import numpy or onnx."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def exports(namespace: dict[str, Any], homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A module's `__getattr__`, which imports each name from its home module on first use."""

    def fetch(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        from refimpl.graph.float_mode import standard_mode

        with standard_mode():  # modules compute constants
            home = import_module(homes[name])
        namespace[name] = home if homes[name] == f"{namespace['__name__']}.{name}" else getattr(home, name)
        return namespace[name]

    return fetch
