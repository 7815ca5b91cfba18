"""Test your agents without a key: a scripted model, and a harness that runs the real loop, gate and ledger."""

from bramka.activities.scripted import ScriptedModel, call
from bramka.workers.harness import Harness

__all__ = ["Harness", "ScriptedModel", "call"]
