"""For your own Temporal worker: a plugin that adds Bramka's workflows and activities to it."""

from bramka.workers.plugin import BramkaPlugin

__all__ = ["BramkaPlugin"]
