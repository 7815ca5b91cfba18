"""Where an agent's notices go: `Agent(notify=[...])`. Subclass `Channel` for anywhere else.

Every channel gets the events `approval.opened`, `approval.reminded`, `approval.escalated`, `approval.closed`,
`approval.reopened`, `call.unknown` and `call.contradicted`. A notice that asks for a decision lists up to 12 alerts,
changed facts and doubtful values, then up to 12 other facts and sources, and in a chat the customer's last three
messages. Slack and e-mail leave out the rationale, and cut each field at 400 characters.

A notice is stored in the transaction of its event, and any worker that serves the agent sends it:

- If a worker dies while sending, another sends the notice again within 30 seconds. Its id stays the same, so that a
  receiver can drop the repeat. Slack shows it twice.
- An attempt has 15 seconds, and the pause after a failure doubles from 1 second to 5 minutes. Each failure is logged,
  and after 3 days the notice is dropped.
- A run's notices get their first attempts in order, but a retry can arrive after a later notice. The record's `seq` has
  the true order.
- For a webhook and for Slack, any answer but 2xx is a failure, and redirects are not followed. `Retry-After` pauses the
  channel for up to a day. After a 410, the worker drops the notice and sends that channel no more until it restarts.
- A run keeps the channels that it began with, and knows each by its URL or its recipients. Give a channel a `name` from
  the start, so that open runs still reach it when those change.
"""

from bramka.core.definitions.channels import Channel, ChannelGone, RetryLater
from bramka.core.records.notices import Notice
from bramka.notices.email import Email
from bramka.notices.http import Slack, Webhook

__all__ = ["Channel", "ChannelGone", "Email", "Notice", "RetryLater", "Slack", "Webhook"]
