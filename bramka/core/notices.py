"""Telling people that the gate needs them."""

from abc import ABC, abstractmethod

from bramka.core.audit import AuditRecord


class Channel(ABC):
    """Somewhere to send notices. Goes in an agent's `notify`."""

    @property
    @abstractmethod
    def id(self) -> str:
        """Names this channel in the store: the same across restarts, and free of secrets."""

    @abstractmethod
    async def send(self, record: AuditRecord) -> None:
        """Deliver the notice for one audit record. Any exception means: try again later."""
