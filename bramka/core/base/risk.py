"""The classes of tools."""

from enum import StrEnum


class Risk(StrEnum):
    """A tool's class: does it change state, is that state someone else's, can it be undone?

    Attributes:
        READ: Changes nothing, as a search does. It runs unasked, up to 100 times in a turn, and is retried.
        REVERSIBLE: Changes what can be put back, such as a draft. It runs unasked, up to 20 times in a turn.
        IRREVERSIBLE: Cannot be undone, as an e-mail cannot. It needs approval, and runs up to 5 times in a turn.
        CRITICAL: Moves money or changes much at once. It needs approval, and runs once in a turn.
    """

    READ = "read"
    REVERSIBLE = "reversible"
    IRREVERSIBLE = "irreversible"
    CRITICAL = "critical"

    @property
    def rank(self) -> int:
        """Its place from `READ`, which is 0, to `CRITICAL`, which is 3."""
        return _RANKS[self]

    @property
    def gated(self) -> bool:
        """Whether a call of this class needs approval."""
        return self in _GATED

    @property
    def per_turn(self) -> int:
        """How many calls of one tool a turn may hold, unless the tool states its own number."""
        return (100, 20, 5, 1)[self.rank]

    def stricter(self, other: "Risk") -> "Risk":
        """Whichever of this class and `other` has the higher rank."""
        return self if self.rank >= other.rank else other


_RANKS = {risk: rank for rank, risk in enumerate(Risk)}
_GATED = (Risk.IRREVERSIBLE, Risk.CRITICAL)
