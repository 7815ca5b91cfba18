"""Checks on content: the user's input, tool results and the answer. They go in `Agent(guardrails=[...])`.

A guardrail allows, masks or blocks, and one that raises or times out blocks. `PrivacyRouter` runs first, then
`PersonalData`, and then the rest in your order. Each piece of content is checked once, as it enters the transcript, and
each action is in the audit log without the content. A built-in guardrail has two minutes for one text.

- `input` is the task and chat messages. If it is blocked, the run ends as `blocked` and the model is not asked.
- `result` is results, error texts, approvers' comments and briefings. If it is blocked, the model is told the call's
  outcome, and the run goes on. Images cannot be checked, so any guardrail on results leaves them out.
- `answer` is the model's text. A blocked answer ends the run. A blocked rationale is withheld, and its calls go to the
  gate as usual. The provider still gets its own rationale back, because it signs its replies.

Instructions, tool descriptions and the arguments that a model writes are not checked. A gated call has no model, and
passes no guardrail. The store keeps the original content until the run is erased.

What a guardrail keeps from the model also stays out of Temporal's history, the audit log, notices and the worker's log.
Those are written before the guardrails run. So with `BlockedTopics` or a `Classifier` on results, they hold no result
and no exception's message at all, and the `result` of a gated call to that agent is withheld. If callers need it, put
the tool in an agent without those. Approvers' comments and a call's facts are recorded as they were written.
"""

from bramka.core.privacy.guardrails import Block, BlockedTopics, Classifier, Content, Mask, PersonalData, PrivacyRouter
from bramka.core.privacy.personal import Restored

__all__ = ["Block", "BlockedTopics", "Classifier", "Content", "Mask", "PersonalData", "PrivacyRouter", "Restored"]
