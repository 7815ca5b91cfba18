"""A second look at a draft answer. It can only improve the answer: if the judge fails, the draft stands."""

from bramka.activities.invoke import run_rule
from bramka.activities.logs import log_error
from bramka.activities.thinking.asking import aside, deputy, may_ask, room_in
from bramka.activities.thinking.step import Step
from bramka.core import answers, budgets, context, ids
from bramka.core.errors import ModelError
from bramka.core.messages import UserMessage
from bramka.core.thinking import Learner

LESSON_SECONDS = 120


async def critique(step: Step) -> str | None:
    """What is wrong with the answer that the step has just added."""
    reflection = step.agent.thinking.reflection
    if reflection is None or step.tally.reflections >= reflection.rounds:
        return None
    model = deputy(step, reflection.model)
    if budgets.exhausted(step.limits, step.clocked()) or not may_ask(step, model):
        return None
    instructions = answers.JUDGE.format(criteria=reflection.criteria)
    room = room_in(model) - context.tokens(instructions)
    parts = {
        "The task": context.retold([UserMessage(text=step.gist.message)], room // 4),
        "The record": context.retold(step.seen[:-1], room // 2),
        "The draft answer": context.retold(step.seen[-1:], room // 4),
    }
    try:
        reply = await aside(
            step, model, instructions, "\n\n".join(f"## {name}\n{text}" for name, text in parts.items())
        )
    except ModelError as error:
        log_error(step.masker, "The draft was not judged", error)
        return None
    review = answers.review_in(reply.text)
    if review is None or not review.critique:
        return None
    step.count(reflections=step.tally.reflections + 1)
    if reflection.remember and review.lesson:
        await _learn(step, review.lesson)
    return review.critique


async def _learn(step: Step, lesson: str) -> None:
    ctx = step.scope.tool_context(ids.fingerprint(step.scope.run.id, step.id)[:24])
    for toolkit in step.agent.toolkits:
        if isinstance(toolkit, Learner):
            try:
                await run_rule(toolkit.learn, ctx, step.masker.text(lesson), seconds=LESSON_SECONDS)
            except Exception as error:
                log_error(step.masker, "The lesson was not saved", error)
