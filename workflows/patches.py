"""Where a workflow does something that the first release did not.

`workflow.patched` alone does not do. When a query races with a workflow task on a stalled worker, the SDK can take new
work for a replay. A patch is then false in a new run, and stays so for the rest of the execution. So an execution takes
all these patches at its start, under one marker, and asks for each by name only if it has no such marker.
"""

from temporalio import workflow

from bramka.workflows.progress import Progress


def take_all(progress: Progress) -> bool:
    """Say whether this execution has every patch. The marker keeps the first release's workers off it."""
    return progress.upgraded and workflow.patched("upgraded")


def patched(progress: Progress, name: str) -> bool:
    """Only for the patches that the marker has always stood for. One that follows a release needs its own marker."""
    # That release had no sub-agents, and a tree would hang on a patch that is missed.
    return take_all(progress) or workflow.patched(name) or bool(progress.delegations)
