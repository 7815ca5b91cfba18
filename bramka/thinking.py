"""How an agent keeps its context, checks its answer and stops: the options of `Agent(thinking=...)`."""

from bramka.core.prices import Price
from bramka.core.thinking import Compaction, Reflection, Situation, Thinking

__all__ = ["Compaction", "Price", "Reflection", "Situation", "Thinking"]
