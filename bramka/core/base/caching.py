"""Doing work once, or not at all."""

from collections.abc import Callable, Iterator, Mapping
from functools import wraps
from typing import TypeVar

A = TypeVar("A")
T = TypeVar("T")

_MOST = 256


def by_identity(function: Callable[[A], T]) -> Callable[[A], T]:
    """Cache a function of one object that never changes, for the latest few hundred objects."""
    kept: dict[int, tuple[A, T]] = {}  # It holds the object, so that no other can get its id.

    @wraps(function)
    def cached(argument: A) -> T:
        if (found := kept.get(id(argument))) is None:
            if len(kept) >= _MOST:
                kept.clear()
            found = kept[id(argument)] = argument, function(argument)
        return found[1]

    return cached


class LazyMapping(Mapping[str, T]):
    """A mapping that is made when it is first looked at."""

    def __init__(self, make: Callable[[], Mapping[str, T]]) -> None:
        self._make = make
        self._made: Mapping[str, T] | None = None

    def _whole(self) -> Mapping[str, T]:
        if self._made is None:
            self._made = self._make()
        return self._made

    def __getitem__(self, key: str) -> T:
        return self._whole()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._whole())

    def __len__(self) -> int:
        return len(self._whole())
