"""`bramka simulate`, over runs that a real worker made."""

import asyncio
import json
from dataclasses import replace
from datetime import timedelta

import pytest

from bramka import Agent, Allowance, Quota, Risk, tool
from bramka.store import Store, denials, erasure, runs
from bramka.workers.rehearsal import rules
from tests.apps import rehearsed
from tests.apps.rehearsed import EMAIL, PIN, shop
from tests.erasing import everything
from tests.formats.record import FORMATS, install
from tests.formats.test_formats import unpack
from tests.processes import create_store
from tests.recorded import bramka, objects

ON_BOTH_STORES = pytest.mark.parametrize("past", ["sqlite", "postgres"], indirect=True)


async def refunds(past, *options, **changes):
    """What would become of each run's first refund."""
    done = await past.run("simulate", "--calls", "--json", *options, agent=shop(**changes))
    assert done.exit_code == 0, (done.output, done.exception)
    return {one["workflow_id"]: one for one in reversed(done.lines) if one["tool"] == "refund"}


def actions(found, *names):
    return [found[name]["action"] for name in names]


@ON_BOTH_STORES
async def test_an_unchanged_policy_gives_what_happened_and_nothing_runs_or_is_written(past):
    async with await Store.open(past.url) as store:
        before = await everything(store)
        calls = (await past.run("simulate", "--calls", "--json")).lines
        assert await everything(store) == before
    assert len(calls) == 28 and [one["action"] for one in calls] == [one["recorded"] for one in calls]
    assert rehearsed.touched == []
    assert "too much for PIN [masked]" in json.dumps(calls)
    assert [secret for secret in (str(PIN), EMAIL) if secret in json.dumps(calls)] == []

    (refund,) = [one for one in (await past.run("simulate", "--json")).lines if one["tool"] == "refund"]
    counts = {"calls": 13, "asked": 8, "allowed": 3, "refused": 2, "allowed_but_denied": 0, "unjudged": 0}
    assert counts.items() <= refund.items()


async def test_a_looser_policy_shows_each_call_that_a_person_denied_or_amended(past):
    done = await past.run("simulate", "--strict", agent=shop(each=6_000, total=20_000))
    assert done.exit_code == 1 and "2 (was 8)" in done.stdout
    listed = done.stdout.partition("would now run unasked")[2]
    assert "run denied" in listed and "A person amended it" in listed and "run alert" not in listed
    assert (await past.run("simulate", "--strict")).exit_code == 0


@ON_BOTH_STORES
async def test_quotas_are_counted_in_recorded_time_and_apart_for_each_tenant(past):
    assert actions(await refunds(past), "failed", "allowed", "quota", "south") == ["allow", "allow", "ask", "allow"]
    assert actions(await refunds(past, per=timedelta(microseconds=1)), "quota") == ["allow"]
    # A call that never ran would have spent its amount.
    assert actions(await refunds(past, each=5_000, total=7_000), "denied", "amended") == ["allow", "ask"]

    found = await refunds(past)
    later = await refunds(past, "--since", found["quota"]["at"], "--until", found["south"]["at"])
    assert actions(later, "quota", "once") == ["ask", "refuse"] and not {"allowed", "south"} & later.keys()
    # The run that spent the key lies before all that is simulated.
    assert actions(await refunds(past, "--since", found["once"]["at"], per=timedelta(microseconds=1)), "once") == [
        "refuse"
    ]
    assert list(await refunds(past, "--tenant", "south")) == ["south"]


async def test_a_call_that_needs_what_was_not_kept_is_not_judged(past):
    # Its check refused it, so no facts were computed.
    found = await refunds(past, rules={"check": None})
    assert (found["refused"]["action"], found["refused"]["reason"]) == (None, "its facts were not kept")
    assert actions(await refunds(past, "--live", rules={"check": None}), "refused") == ["ask"]
    assert rehearsed.touched == ["lifespan"]

    def careful(call):
        try:
            return 10_000 * len(call.deps)
        except Exception:
            return 10_000

    found = await refunds(past, each=careful)
    assert actions(found, "denied", "once") == [None, "refuse"] and "each rule reads deps" in found["denied"]["reason"]

    found = await refunds(past, rules={"check": lambda call: "gone" if "x" in call.deps else None})
    assert (actions(found, "allowed", "refused"), found["allowed"]["kept_answers"]) == (["allow", None], ["check"])


async def test_rules_see_the_run_as_it_was_and_one_that_raises_refuses(past):
    seen = []

    def check(call):
        seen.append(([(one.tool, one.outcome) for one in call.earlier], call.sources["order"]))
        raise KeyError(call.arguments["pin"])

    found = await refunds(past, rules={"check": check})
    assert {one["reason"] for one in found.values()} == {"the tool's check rule raised KeyError."}
    assert seen.count(([("find", "done")], "message")) == 12
    assert [outcome for _, outcome in max(seen, key=lambda one: len(one[0]))[0]] == ["done", "refused", "done", "done"]


def test_a_sync_rule_that_hangs_is_ended_and_one_may_start_a_loop_of_its_own(monkeypatch):
    monkeypatch.setattr(rules, "RULE_SECONDS", 0.05)
    monkeypatch.setattr(rules.signal, "getitimer", lambda _: (0, 0))  # The test's own timeout is one.
    asking = rules.PastRules(is_live=False)

    def hang(_):
        while True:
            pass

    async def ask():
        with asking.watching():
            assert await asking._answer(lambda _: asyncio.run(asyncio.sleep(0, "own")), False, None) == "own"
            with pytest.raises(TimeoutError):
                await asking._answer(hang, False, None)

    loop = asyncio.new_event_loop()
    loop.run_until_complete(ask())
    loop.close()


async def test_erased_calls_standing_denials_and_other_apps_calls(harness, past, tmp_path):
    quota = Quota("shared", total=2, per=timedelta(days=1))

    @tool(Risk.CRITICAL, allowance=Allowance(amount=lambda call: 1, each=1, quotas=[quota]))
    def pay(order: str) -> str:
        return "paid"

    url, till = f"sqlite:///{tmp_path}/other.db", Agent("till", tools=[pay])
    test = await harness(till, replace(till, name="other"), store=url)

    async def start(agent, name, **arguments):
        return await test.client.start_call(agent, "pay", arguments or {"order": name}, id=name)

    await bramka(url, "denials", "add", "till", "pay", "--comment", "An incident.")
    assert (await (await start("till", "barred")).result()).outcome == "refused"
    await test.client._store.write(denials.lift, "till", "pay", "operator", "")
    for run in (("till", "erased"), ("other", "elsewhere")):
        await (await start(*run)).result()
    await (await start("till", "invalid", wrong=1)).result()
    await test.approval(await start("till", "full"))
    row = await test.client._store.read(runs.latest, "erased")
    assert (await test.client._store.write(erasure.erase, row.run.id, "privacy-lead")).changed

    done = await past.run("simulate", "--calls", "--json", agent=till, store=url)
    fates = {one["workflow_id"]: one["action"] for one in done.lines}
    assert fates == {"barred": "refuse", "erased": None, "invalid": "refuse", "full": "ask"}
    assert "no agent other: 1 call" in done.stderr
    assert "Not judged: 1 call of pay" in (await past.run("simulate", agent=till, store=url)).stdout


async def test_a_store_of_the_first_release_is_simulated_and_replayed(store_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    unpack(FORMATS / "v1", store_url, tmp_path)
    app = install(tmp_path)
    await create_store(store_url)

    calls = await objects(store_url, "simulate", app, "--calls")
    assert {"ask", "allow"} <= {one["action"] for one in calls}
    assert [one["action"] for one in calls] == [one["recorded"] for one in calls]
    *_, total = await objects(store_url, "replay", app)
    assert total["runs"] == total["same"] >= 2 and total["proposed_approved"] >= 2


@pytest.mark.parametrize(
    "line", ["--agent nobody", "--since 1d --until 2d", "--verdict maybe", "--max-cost 0", "--max-worse 101%"]
)
async def test_a_wrong_option_is_refused(past, line):
    done = await past.run("replay" if "--verdict" in line or "--max" in line else "simulate", *line.split())
    assert done.exit_code == 2 and line.split()[0] in done.output
