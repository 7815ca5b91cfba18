"""Publishing a reply to the store while the model writes it, as far as its customer may read it."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cache

from temporalio import activity

from bramka.activities.thinking.step import Step
from bramka.core.base.data import canonical, repair_text
from bramka.core.base.errors import StoreError
from bramka.core.base.models import Model, TextStream
from bramka.core.base.wire import MAX_OUTPUT_BYTES
from bramka.core.conversation import own_values
from bramka.core.privacy import personal
from bramka.core.privacy.guardrails import PrivacyRouter, in_order
from bramka.core.privacy.logs import log_error
from bramka.core.privacy.marks import Sensitive
from bramka.core.privacy.masking import Masker
from bramka.store import answers, drafts, guarded

PAUSE_SECONDS = 0.05
"""Between two writes of a draft."""
_CHARACTERS_A_SECOND = 50_000
"""Each write holds the whole draft, so a longer one pauses for longer, and the work grows only as the reply does."""
_UNFINISHED = re.compile(r"(?:\[[A-Z]*(?:_[0-9a-f]*)?|[\ud800-\udbff])\Z")
"""Half a placeholder, or half a character."""
_LONGEST_PLACEHOLDER = 32

logger = logging.getLogger("bramka")


@asynccontextmanager
async def published(step: Step, model: Model) -> AsyncIterator[TextStream | None]:
    """Gives the stream for the step's reply, or `None` if the reply is only to be given whole."""
    if not step.agent.stream:
        yield None
    elif reason := why_held_back(step, model):
        _explain(step.agent.name, reason)
        yield None
    else:
        async with _Publisher(step).running() as stream:
            yield stream


def why_held_back(step: Step, model: Model) -> str | None:
    """What may still change a finished reply, or take it back."""
    agent, offered = step.agent, step.active.offered
    if not model.streams:
        return f"model {model.name} does not stream"
    for guardrail in in_order(agent.guardrails, "answer"):
        if not isinstance(guardrail, PrivacyRouter):
            return f"guardrail {guardrail.label} checks answers"
    if agent.thinking.reflection and step.counters.reflections < agent.thinking.reflection.rounds:
        return "a reflection may send an answer back"
    if agent.thinking.confidence or offered.confidence:
        return "an answer must state its confidence"
    if offered.output is not None:
        return "its output is typed"
    for tool in offered.tools.values():
        if Sensitive.keyword in canonical(tool.arguments):
            return f"tool {tool.name} has a sensitive argument, which the text before a call may repeat"
    return None


@cache
def _explain(agent: str, reason: str) -> None:
    logger.warning("Agent %r has stream=True, but gives replies whole, because %s.", agent, reason)


class _Publisher:
    def __init__(self, step: Step) -> None:
        self._step, self._run = step, step.active.run.id
        self._changed, self._stopped = asyncio.Event(), asyncio.Event()
        loop = asyncio.get_running_loop()

        def changed() -> None:  # A custom model writes from the app's loop.
            if not self._changed.is_set():
                loop.call_soon_threadsafe(self._changed.set)

        self._stream = TextStream(changed)
        self._attempt = activity.info().attempt
        self._saved = "" if self._attempt == 1 else None  # An attempt that died may have left its text.
        self._masker: Masker | None = None
        self._placeholders: dict[str, str] = {}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[TextStream]:
        self._changed.set()
        task = asyncio.create_task(self._publish())
        try:
            yield self._stream
        except Exception:
            await self._stop(task)
            with suppress(StoreError):
                await self._save("")
            raise
        finally:
            await self._stop(task)

    async def _stop(self, task: asyncio.Task[None]) -> None:
        """Not by cancelling it: a write that is under way would go on in its thread, and might land after ours."""
        self._stopped.set()
        self._changed.set()
        await task

    async def _publish(self) -> None:
        while await self._changed.wait() and not self._stopped.is_set():
            self._changed.clear()
            try:
                text = await self._readable(self._stream.text)
                if not await self._save(text) and not text:
                    continue
            except Exception as error:  # Readers get the reply whole, and the step is not lost for it.
                return log_error(self._step.masker.knowing([self._stream.written]), "A reply was not streamed", error)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopped.wait(), PAUSE_SECONDS + len(text) / _CHARACTERS_A_SECOND)
        return None

    async def _save(self, text: str) -> bool:
        if changed := text != self._saved:
            await self._step.store.write_fleetingly(drafts.save, self._run, self._step.id, self._attempt, text)
            self._saved = text
        return changed

    async def _readable(self, text: str) -> str:
        if not text:
            return ""
        text = text[: MAX_OUTPUT_BYTES // 4]
        if unfinished := _UNFINISHED.search(text, max(0, len(text) - _LONGEST_PLACEHOLDER)):
            text = text[: unfinished.start()]
        if self._masker is None:
            secrets = self._step.masker.secrets
            own = await self._step.store.read(answers.own_of, self._run) if secrets else set()
            self._masker = Masker(secrets - own) if own else self._step.masker
        text = self._masker.so_far(repair_text(text))
        return str(personal.restored(text, await self._values_of(text)))

    async def _values_of(self, text: str) -> Mapping[str, str]:
        """A placeholder is turned back only if it stands for what the customer wrote."""
        step = self._step
        if new := set(personal.PLACEHOLDER.findall(text)) - self._placeholders.keys():
            written = own_values.written_by_customer(step.seen, step.retained.task)
            theirs = [name for name in new if name in written]
            known = await step.store.read(guarded.values, self._run, theirs) | step.placeholders
            self._placeholders |= {name: known.get(name, name) if name in theirs else name for name in new}
        return self._placeholders
