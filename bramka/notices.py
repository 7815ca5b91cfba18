"""Where an agent's notices go: `Agent(notify=[...])`. Subclass `Channel` for anywhere else."""

from bramka.activities.notices_email import Email
from bramka.activities.notices_http import Slack, Webhook
from bramka.core.notices import Channel, Notice

__all__ = ["Channel", "Email", "Notice", "Slack", "Webhook"]
