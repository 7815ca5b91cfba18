"""Tools from outside your own code. Each loads when first named, so only the parts in use need their extras."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    pass

_MODULES: dict[str, str] = {}

__all__: list[str] = []

if not TYPE_CHECKING:  # Hidden, so that a type checker still reports a misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"bramka.activities.toolkits.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
