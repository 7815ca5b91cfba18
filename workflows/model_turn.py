"""One request's turn at a rate-limited model. Temporal starts its activity only as the task queue's rate allows."""

from datetime import timedelta

from temporalio import workflow

TURN = "bramka.turn"


@workflow.defn(name="BramkaModelTurn", sandboxed=False)
class ModelTurn:
    @workflow.run
    async def run(self) -> None:
        await workflow.execute_activity(TURN, start_to_close_timeout=timedelta(seconds=10), summary="Wait for a turn")
