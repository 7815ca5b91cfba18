"""A second look at a draft answer. It can only improve the answer: if the judge fails, the draft stands."""

from bramka.activities.thinking import spending
from bramka.activities.thinking.model_calls import ask_auxiliary, auxiliary_model, may_ask, room_in
from bramka.activities.thinking.step import Step
from bramka.core.base import ids
from bramka.core.base.errors import ModelError
from bramka.core.base.messages import UserMessage
from bramka.core.conversation import answers, context
from bramka.core.definitions.thinking import Learner
from bramka.core.privacy.logs import log_error
from bramka.toolkits.invoke import run_rule

LESSON_SECONDS = 120


async def critique(step: Step) -> str | None:
    """What is wrong with the answer that the step has just added."""
    reflection = step.agent.thinking.reflection
    if reflection is None or step.counters.reflections >= reflection.rounds:
        return None
    model = auxiliary_model(step, reflection.model)
    if await spending.exhausted(step) or not may_ask(step, model):
        return None
    instructions = answers.JUDGE.format(criteria=reflection.criteria)
    room = room_in(model) - context.tokens(instructions)
    parts = {
        "The task": context.retold([UserMessage(text=step.retained.message)], room // 4),
        "The record": context.retold(step.seen[:-1], room // 2),
        "The draft answer": context.retold(step.seen[-1:], room // 4),
    }
    try:
        reply = await ask_auxiliary(
            step, model, instructions, "\n\n".join(f"## {name}\n{text}" for name, text in parts.items())
        )
    except ModelError as error:
        log_error(step.masker, "The draft was not judged", error)
        return None
    review = answers.review_in(reply.text)
    if review is None or not review.critique:
        return None
    step.count(reflections=step.counters.reflections + 1)
    if reflection.remember and review.lesson:
        await _learn(step, review.lesson)
    return review.critique


async def _learn(step: Step, lesson: str) -> None:
    ctx = step.active.tool_context(ids.fingerprint(step.active.run.id, step.id)[:24])
    for toolkit in step.agent.toolkits:
        if isinstance(toolkit, Learner):
            try:
                await run_rule(toolkit.learn, ctx, step.masker.text(lesson), seconds=LESSON_SECONDS)
            except Exception as error:
                log_error(step.masker, "The lesson was not saved", error)
