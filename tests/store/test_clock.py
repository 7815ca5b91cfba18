"""A worker's own clock decides nothing."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from bramka.store import calls
from bramka.store.clock import Clock
from tests.processes import ROOT, eventually
from tests.records import lines


def fast_clock():
    """The environment of a process whose clock is ten minutes ahead."""
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if library is None:
        pytest.skip("libfaketime is not installed. Install Debian's package of that name.")
    # With the times of files shifted too, Python would compile every module again, and then so would all others.
    real = {"NO_FAKE_STAT": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}
    # Its fix for monotonic waits has every thread spin on the interpreter's lock.
    return {"LD_PRELOAD": str(library), "FAKETIME": "+600", "FAKETIME_FORCE_MONOTONIC_FIX": "0", **real}


def test_the_clock_follows_the_latest_time_that_temporal_stamped():
    clock, stamped = Clock(), datetime(2000, 1, 1, tzinfo=UTC)
    assert clock.now() is None
    clock.observe(stamped)
    clock.observe(stamped - timedelta(hours=1))
    assert stamped <= clock.now() < stamped + timedelta(minutes=5)


async def test_a_worker_that_is_ten_minutes_ahead_frees_no_key_of_a_call_that_may_be_running(deployment):
    app = ROOT / "tests/apps/payments.py"
    honest = await deployment.worker(app)
    (deployment.folder / "hold").touch()
    run = await deployment.client.start("payments", json.dumps([{"tool": "slow_credit", "cents": 5}]))
    (effect,) = (await run.result()).effects
    honest.kill()
    asked = len(lines(deployment.folder, "reconciled"))

    deployment.forking = False
    await deployment.worker(app, **fast_clock())
    await eventually(lambda: len(lines(deployment.folder, "reconciled")) > asked)
    assert lines(deployment.folder, "reconciled")[-1]["at"] > datetime.now(UTC).timestamp() + 300
    again = await deployment.client.start_call("payments", "slow_credit", {"cents": 5})
    assert (await again.result()).outcome == "refused"
    assert (await deployment.client._store.read(calls.get, effect.call_id)).state == "unknown"
