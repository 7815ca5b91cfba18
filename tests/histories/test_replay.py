from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from bramka.worker import BramkaPlugin
from tests.histories.record import PATHS

FOLDER = Path(__file__).parent


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*.json")), ids=lambda file: file.stem)
async def test_a_recorded_history_replays(file):
    history = WorkflowHistory.from_json(file.name.partition(".")[0], file.read_text())
    result = await Replayer(workflows=[], plugins=[BramkaPlugin([])]).replay_workflow(history)
    assert result.replay_failure is None


def test_every_path_has_a_history():
    assert [drive.__name__ for drive, *_ in PATHS if not (FOLDER / f"{drive.__name__}.1.json").exists()] == []
