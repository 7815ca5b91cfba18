"""Keeps a query from changing the course of a run.

To answer a query, Temporal's SDK replays the whole history, with any events that still wait for a workflow task, and
keeps the result in its cache. If more events come before that task starts, the workflow has seen in two batches what
every later replay sees in one. The run then fails to replay, for good. `workflow.patched` is also false for those
events. So a run that has seen such events leaves the cache, and its next task starts from the history.
"""

from collections.abc import Callable, Collection
from typing import Any, cast

from temporalio.bridge.proto.workflow_activation import WorkflowActivation
from temporalio.bridge.proto.workflow_completion import WorkflowActivationCompletion
from temporalio.worker import Worker, WorkflowInstance, WorkflowInstanceDetails, WorkflowRunner
from temporalio.workflow import _Definition

_OUTSIDE_A_TASK = "legacy_query"
"""The id of a query that does not come with a workflow task."""


def evictor(worker: Worker) -> Callable[[str], None]:
    """What takes a run out of the worker's cache. The SDK has no public way."""
    return worker._bridge_worker.request_workflow_eviction


class EvictingRunner(WorkflowRunner):
    """Runs workflows as `runner` does, and calls `evict` for one in `watched` that a query has taken too far."""

    def __init__(self, runner: WorkflowRunner, watched: Collection[type], evict: Callable[[str], None]) -> None:
        self._runner, self._watched, self._evict = runner, watched, evict

    def prepare_workflow(self, defn: _Definition) -> None:
        self._runner.prepare_workflow(defn)

    def create_instance(self, det: WorkflowInstanceDetails) -> WorkflowInstance:
        instance = self._runner.create_instance(det)
        return cast(WorkflowInstance, _Watched(instance, self._evict)) if det.defn.cls in self._watched else instance


class _Watched:
    def __init__(self, instance: WorkflowInstance, evict: Callable[[str], None]) -> None:
        self._instance, self._evict = instance, evict
        self._replayed_to = 0

    def activate(self, act: WorkflowActivation) -> WorkflowActivationCompletion:
        queries = [job.query_workflow.query_id for job in act.jobs if job.HasField("query_workflow")]
        if not queries:  # They have activations of their own.
            self._replayed_to = act.history_length if act.is_replaying else 0
        elif _OUTSIDE_A_TASK in queries and act.history_length == self._replayed_to:
            # Had a workflow task covered the last events that were replayed, its completion would follow them.
            self._evict(act.run_id)
        return self._instance.activate(act)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._instance, name)
