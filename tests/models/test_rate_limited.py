"""A cap on requests to a model, on a real Temporal server. The model is scripted."""

import time
import uuid

import pytest

from bramka import Agent, DefinitionError
from bramka.models import Fallback, RateLimited
from bramka.testing import ScriptedModel
from tests.processes import eventually


@pytest.mark.parametrize(
    "options", [{"per_minute": 0}, {"per_minute": True}, {"per_minute": float("nan")}, {"per_minute": 9, "key": ""}]
)
def test_a_cap_that_makes_no_sense_is_refused(options):
    with pytest.raises(DefinitionError, match="RateLimited"):
        RateLimited(ScriptedModel("Hi"), **options)


async def test_workers_share_one_cap_and_a_tenants_burst_does_not_starve_another(harness):
    asked, key = [], uuid.uuid4().hex

    def answer(request):
        asked.append((time.monotonic(), request.messages[0].text))
        return "Done."

    def agent():
        capped = RateLimited(ScriptedModel(answer), per_minute=240, key=key)
        return Agent("shop", model=Fallback(capped, ScriptedModel("Never.")))

    one, other = await harness(agent()), await harness(agent())
    runs = [await test.client.start("shop", "big", tenant="big") for _ in range(20) for test in (one, other)]

    async def all_wait():
        sql = "SELECT count(*) FROM runs"
        return [await test.client._store.read(lambda tx: tx.value(sql)) for test in (one, other)] == [20, 20]

    await eventually(all_wait)
    before = len(asked)
    small = await one.client.start("shop", "small", tenant="small")
    assert {(await run.result()).output for run in (small, *runs)} == {"Done."}
    times, tenants = zip(*asked, strict=True)
    assert len(times) == 41 and tenants.index("small") < before + 26
    # Two workers that each kept to the rate alone would be done in half of this.
    assert times[-1] - times[0] > 7
