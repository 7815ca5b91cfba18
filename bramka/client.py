"""For services: start runs, follow them, send messages, decide, and read the receipt."""

from bramka.core.audit import AuditRecord
from bramka.core.errors import RunFailed
from bramka.core.tokens import SigningKey
from bramka.core.wire import CallResult, Outcome, PendingApproval, Receipt, ReceiptStatus, RunResult, RunState, Verdict
from bramka.workers.client import Client, RunHandle

__all__ = [
    "AuditRecord",
    "CallResult",
    "Client",
    "Outcome",
    "PendingApproval",
    "Receipt",
    "ReceiptStatus",
    "RunFailed",
    "RunHandle",
    "RunResult",
    "RunState",
    "SigningKey",
    "Verdict",
]
