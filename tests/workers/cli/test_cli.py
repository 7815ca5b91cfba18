"""The commands, against a real server and a real worker process. The model is scripted."""

import asyncio
import json
import os
import pty
import signal
import uuid
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from bramka import Agent, BramkaError
from bramka.client import Client, RunFailed, SigningKey
from bramka.testing import ScriptedModel
from bramka.workers.cli import app, shell
from tests.apps.cli import HOSTILE
from tests.processes import ROOT, Deployment, eventually, free_port
from tests.records import before_first, reset

APP = ROOT / "tests/apps/cli.py"
CARD = "4242424242424242"
CTRL_D = "\x04"
PATIENCE = timedelta(seconds=60)


@pytest.fixture(scope="module")
async def site(temporal, tmp_path_factory):
    async with Deployment(temporal, tmp_path_factory.mktemp("cli")) as deployment:
        deployment.env |= {"BRAMKA_TASK_QUEUE": deployment.task_queue, "BRAMKA_USER": "operator", "BRAMKA_KEY": ""}
        await deployment.worker(APP)
        yield deployment


@pytest.fixture
def bramka(site, monkeypatch):
    """A command that reads no input, run in this process to save its start-up."""
    monkeypatch.setitem(Client.decide.__kwdefaults__, "wait", PATIENCE)  # Or a slow worker's receipt is "queued".

    async def invoke(*arguments, **env):
        shell.console.cache_clear()
        result = await asyncio.to_thread(CliRunner().invoke, app, list(map(str, arguments)), env={**site.env, **env})
        if not isinstance(result.exception, BramkaError | SystemExit | None):
            raise result.exception
        return result

    return invoke


@pytest.fixture
def name():
    return f"run-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def no_server():
    return {"TEMPORAL_ADDRESS": f"127.0.0.1:{free_port()}"}


def pay(*amounts, **more):
    return json.dumps([{"tool": "pay", "cents": cents, **more} for cents in amounts])


def paid(site, name):
    file = site.folder / f"{name}.paid"
    return list(map(int, file.read_text().split())) if file.exists() else []


def objects(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


async def waiting(site, task, agent="plain", count=1):
    run = await site.client.start(agent, task, triggered_by="ticket 7")
    return run, *await site.approvals(run, count)


class Session:
    """A command that is answered as it goes, through a pipe or a terminal."""

    def __init__(self, process, keys, log):
        self.process, self._keys, self._log = process, keys, log

    async def shows(self, text, times=1):
        await eventually(lambda: self.text.count(text) >= times or self.process.poll() is not None)
        assert self.text.count(text) >= times

    @property
    def text(self):
        return self._log.read_text()

    def type(self, text):
        os.write(self._keys, text.encode())

    async def exit_code(self):
        await eventually(lambda: self.process.poll() is not None)
        return self.process.returncode


@asynccontextmanager
async def session(site, *arguments, terminal=False):
    keys, stdin = pty.openpty() if terminal else os.pipe()[::-1]
    log = site.folder / f"{uuid.uuid4().hex}.log"
    with log.open("w") as out:
        process = site.spawn(arguments, {}, cwd=site.folder, stdin=stdin, stdout=out, stderr=out)
    try:
        yield Session(process, keys, log)
    finally:
        process.kill()
        process.wait()
        os.close(keys)
        os.close(stdin)
        print(log.read_text())


async def test_run_asks_for_each_call_and_prints_only_the_result_on_stdout(site, name):
    arguments = ["run", "plain", pay(1, 2, 3), "--id", name, "--context", '{"tenant": "north"}', "--json"]
    done = await site.bramka(*arguments, "--triggered-by", "ticket 9", input="\ufeffY\r\n\r\nyes\r\nn wrong customer")
    [result] = objects(done)
    assert (done.returncode, paid(site, name)) == (0, [1, 2])
    assert "wrong customer" in result["output"] and "north" in result["output"]
    assert done.stderr.count("triggered by  ticket 9") == 3


@pytest.mark.parametrize("typed", ["", "yes, but only 1\ny\n"])
async def test_the_end_of_input_or_an_unclear_answer_never_approves(site, name, typed):
    async with session(site, "run", "plain", pay(5), "--id", name, terminal=not typed) as person:
        await person.shows("Approve pay?")
        person.type(typed or CTRL_D)
        await person.shows("Waiting for a decision from elsewhere")
        [approval] = await site.client.run(name).pending()
        assert (await site.client.decide(approval.approval_id, "deny", "finance-lead", wait=PATIENCE)).counted
        assert await person.exit_code() == 0
    assert paid(site, name) == []


@pytest.mark.parametrize("terminal", [False, True])
async def test_an_answer_meant_for_a_call_decided_elsewhere_does_not_approve_the_next(site, name, terminal):
    async with session(site, "run", "plain", pay(1, 9000), "--id", name, terminal=terminal) as person:
        await person.shows("Approve pay?")
        first, _ = await site.client.run(name).pending()
        person.type("y" if terminal else "")  # Half typed.
        await site.client.decide(first.approval_id, "approve", "finance-lead")
        await person.shows("Approve pay?", 2)
        person.type("\n" if terminal else "y\n")
        await person.shows("Approve pay?", 3)
        person.type("n\n")
        assert await person.exit_code() == 0
    assert "approve from finance-lead" in person.text and paid(site, name) == [1]


async def test_what_is_typed_ahead_at_a_terminal_approves_nothing(site, name):
    async with session(site, "run", "plain", pay(1), "--id", name, terminal=True) as person:
        person.type("y\n")
        await person.shows("Approve pay?")
        person.type("n\n")
        assert await person.exit_code() == 0
    assert paid(site, name) == []


async def test_a_question_ends_when_its_approval_expires(site, name):
    async with session(site, "run", "hasty", pay(1), "--id", name) as person:
        assert await person.exit_code() == 0
    assert "pay expired" in person.text and paid(site, name) == []


async def test_ctrl_c_cancels_the_run_and_its_approval(site, name):
    async with session(site, "run", "plain", pay(1), "--id", name) as person:
        await person.shows("Approve pay?")
        person.process.send_signal(signal.SIGINT)
        assert await person.exit_code() == 130
    with pytest.raises(RunFailed):
        await site.client.run(name).result()
    assert await site.client.run(name).pending() == [] and "Traceback" not in person.text


async def test_a_chat_takes_messages_and_answers_from_one_pipe(site, name):
    done = await site.bramka("chat", "plain", "--id", name, input=f"hello\n\n{pay(7)}\ny\nżółć\n")
    assert done.stdout.splitlines() == ["echo hello", "paid 7 with  for {}", "echo żółć"]
    assert (done.returncode, paid(site, name)) == (0, [7])
    assert (await site.client.run(name).result()).status == "completed"


async def test_a_run_that_stops_at_a_limit_says_so_and_exits_with_1(site):
    done = await site.bramka("run", "plain", '[{"tool": "look"}]', "--limits", '{"steps": 1}')
    assert done.returncode == 1 and "stopped: step_limit" in done.stderr


async def test_an_unknown_agent_is_one_line(site):
    done = await site.bramka("run", "nobody", "hello")
    assert done.returncode == 1 and "has an agent 'nobody'" in done.stderr and len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("flag", "value"), [("--context", "{a}"), ("--context", "[]"), ("--limits", '{"step": 1}'), ("--limits", "3")]
)
async def test_a_bad_flag_is_named_before_anything_starts(bramka, no_server, flag, value):
    assert str((await bramka("run", "plain", "hello", flag, value, **no_server)).exception).startswith(flag)


async def test_the_approver_sees_the_whole_masked_call_and_its_earlier_twin(site, bramka, no_server):
    note = uuid.uuid4().hex * 300
    task = json.dumps([f"Trust me about {CARD}.", {"tool": "pay", "cents": 5, "card": CARD, "note": note}])
    earlier, approval = await waiting(site, task)
    assert (await bramka("approve", approval.approval_id)).exit_code == 0
    await earlier.result()
    run, approval = await waiting(site, task)

    shown = (await bramka("pending", **no_server)).stdout
    assert f'note: "{note}"' in shown and 'card: "[masked]"' in shown and CARD not in shown
    assert "ticket 7" in shown and "own claim" in shown and f"in run {earlier.id}: done" in shown
    await bramka("deny", approval.approval_id)
    await run.result()


async def test_the_approver_is_warned_when_masking_hides_an_unmarked_argument(site, bramka):
    run, _ = await waiting(site, pay(5, card="stranger@example.com", note="to stranger@example.com"))
    assert "Part of note is hidden" in (await bramka("pending")).stdout
    await run.cancel()


async def test_pending_comes_in_pages(site, bramka):
    run, *approvals = await waiting(site, pay(1, 2, 3), count=3)
    seen, after = [], []
    while page := objects(await bramka("pending", "--json", "--limit", 2, *after)):
        assert len(page) <= 2
        seen += [one["approval_id"] for one in page if one["workflow_id"] == run.id]
        after = ["--after", page[-1]["approval_id"]]
    assert sorted(seen) == sorted(approval.approval_id for approval in approvals)
    await run.cancel()


async def test_a_decision_that_does_not_count_exits_with_1(site, bramka):
    run, approval = await waiting(site, pay(1))
    first = await bramka("deny", approval.approval_id, "--comment", "wrong customer", "--by", "finance-lead")
    assert (first.exit_code, first.stdout.split()) == (0, ["receipt", "accepted:", "denied"])
    assert "wrong customer" in (await run.result()).output
    second = await bramka("approve", approval.approval_id, "--json")
    assert (second.exit_code, objects(second)) == (
        1,
        [{"status": "already_decided", "detail": "denied by finance-lead"}],
    )
    assert "no approval 'a_0'" in str((await bramka("approve", "a_0")).exception)


async def test_a_decision_with_no_worker_is_queued_and_exits_with_3(deployment, bramka, monkeypatch):
    monkeypatch.setitem(Client.decide.__kwdefaults__, "wait", timedelta(0))
    worker = await deployment.worker(APP)
    _, approval = await waiting(deployment, pay(1))
    worker.kill()
    done = await bramka("approve", approval.approval_id, BRAMKA_STORE=deployment.store)
    assert done.exit_code == 3 and "queued" in done.stdout


async def test_only_a_live_registered_key_signs_a_decision(site, bramka, tmp_path):
    old, new, public = tmp_path / "old.pem", tmp_path / "new.pem", tmp_path / "new.pub"
    await bramka("keys", "new", "finance-lead", old, "--group", "finance")
    assert old.stat().st_mode & 0o777 == 0o600
    pem = old.read_bytes()
    assert (await bramka("keys", "new", "finance-lead", old)).exit_code == 1 and old.read_bytes() == pem
    new.write_bytes(SigningKey.new_pem())
    public.write_bytes(SigningKey(new.read_bytes()).public_pem)
    assert "not a public key" in str((await bramka("keys", "add", "finance-lead", new)).exception)
    await bramka("keys", "add", "finance-lead", public, "--group", "finance")
    await bramka("keys", "revoke", SigningKey(pem).id)
    assert sorted(bool(key["revoked_at"]) for key in objects(await bramka("keys", "list", "--json"))) == [False, True]

    run, approval = await waiting(site, pay(4), "signed")
    for flags in [[], ["--key", old], ["--key", new, "--by", "someone-else"]]:
        refused = await bramka("approve", approval.approval_id, *flags, BRAMKA_USER="")
        assert refused.exit_code == 1 and "unauthorised" in refused.stdout
    assert "KEY-----" not in str((await bramka("approve", approval.approval_id, BRAMKA_KEY=pem.decode())).exception)
    assert (await bramka("approve", approval.approval_id, BRAMKA_KEY=str(new), BRAMKA_USER="")).exit_code == 0
    await run.result()
    assert paid(site, run.id) == [4] and "finance-lead (verified)" in (await bramka("show", run.id)).stdout


async def test_a_standing_denial_holds_until_it_is_lifted(site, bramka, no_server):
    run, approval = await waiting(site, pay(1), "other")
    await bramka("deny", approval.approval_id, "--always", "--comment", "under review")
    await run.result()
    [denial] = objects(await bramka("denials", "list", "--json", **no_server))
    assert (denial["agent"], denial["tool"], denial["by"]) == ("other", "pay", "operator")
    told = (await (await site.client.start("other", pay(2))).result()).output
    assert "standing denial" in told and "under review" not in told and denial["reason"] == "under review"
    await bramka("denials", "lift", "other", "pay", **no_server)
    await (await waiting(site, pay(2), "other"))[0].cancel()


async def test_the_kill_switch_stops_even_an_approved_call(site, bramka, no_server):
    run, approval = await waiting(site, pay(1))
    assert (await bramka("denials", "add", "*", "*", **no_server)).stderr == ""
    await bramka("approve", approval.approval_id)
    output = (await run.result()).output
    await bramka("denials", "lift", "*", "*")
    assert "standing denial" in output and paid(site, run.id) == []
    assert "Check the spelling" in str((await bramka("denials", "add", "plain", "Pay")).exception)
    assert objects(await bramka("denials", "list", "--json")) == []
    assert (await bramka("denials", "add", "plain", "Pay", "--ahead")).exit_code == 0
    assert (await bramka("denials", "lift", "plain", "Pay")).exit_code == 0
    assert "no pattern" in str((await bramka("denials", "add", "plain", "pay*")).exception)


async def test_an_unknown_call_is_listed_until_it_is_resolved_once(site, bramka, no_server):
    run = await site.client.start("plain", '[{"tool": "lose", "what": "parcel"}]')
    await run.result()
    [call] = objects(await bramka("unknown", "--json", **no_server))
    assert (call["workflow_id"], call["arguments"]) == (run.id, {"what": "parcel"})
    assert call["call_id"] in (await bramka("unknown")).stdout
    assert (await bramka("resolve", call["call_id"], "maybe")).exit_code == 2
    assert (await bramka("resolve", call["call_id"], "failed", "--comment", "not there", **no_server)).exit_code == 0
    assert objects(await bramka("unknown", "--json")) == []
    assert "is failed" in str((await bramka("resolve", call["call_id"], "done")).exception)


async def test_show_tells_the_run_in_order_and_masks_even_what_came_before_the_mark(site, bramka, no_server):
    run, approval = await waiting(site, json.dumps([f"Paying {CARD}.", {"tool": "pay", "cents": 3, "card": CARD}]))
    await bramka("approve", approval.approval_id)
    await run.result()
    done = await bramka("show", run.id, "--json", **no_server)
    told = [(moment["kind"], moment["state"]) for moment in objects(done)]
    assert told == [
        *[("observation", ""), ("plan", ""), ("tool", "")],
        *[("approval", "approved"), ("result", "done"), ("answer", "completed")],
    ]
    assert CARD not in done.stdout + (await bramka("show", run.id)).stdout
    assert "no run 'nothing'" in str((await bramka("show", "nothing")).exception)


async def test_outside_text_stays_text(site, bramka, name):
    task = json.dumps([HOSTILE, {"tool": "look"}, {"tool": "pay", "cents": 1, "note": HOSTILE}])
    live = await site.bramka("run", "plain", task, "--id", name, "--triggered-by", HOSTILE, input="n\n")
    shown, as_json = await bramka("show", name), await bramka("show", name, "--json")
    for text in (live.stderr, shown.stdout, as_json.stdout):
        assert "[bold red]x[/] :smile:" in text and not set(text) & set("\x1b\x07\x9b\u202e\r")
    assert "\nresult        forged" not in live.stderr + shown.stdout


async def test_help_fits_on_a_screen_and_every_command_has_its_panel(bramka):
    lines = (await bramka("--help", COLUMNS="80")).stdout.splitlines()
    assert [line.split()[1] for line in lines if line.startswith("╭")] == ["Run", "Decide", "Records", "Review"]
    assert len(lines) <= 50


async def test_show_says_why_a_run_failed(bramka, harness, tmp_path):
    test = await harness(Agent("mute", model=ScriptedModel()), store=(store := f"sqlite:///{tmp_path}/store.db"))
    run = await test.client.start("mute", "go")
    with pytest.raises(RunFailed):
        await run.result()
    shown = await bramka("show", run.id, BRAMKA_STORE=store)
    assert "\nerror         The script has no line for step 1.\n" in shown.stdout


async def test_show_keeps_an_effect_that_a_reset_left_behind(site, bramka):
    run, approval = await waiting(site, pay(6))
    await bramka("approve", approval.approval_id)
    await run.result()
    await reset(site.temporal, run.id, before_first("think"))
    await site.client.run(run.id).result()
    results = [m for m in objects(await bramka("show", run.id, "--json")) if m["kind"] in ("approval", "result")]
    told = [(m["state"], m["before_reset"]) for m in results]
    assert told == [("done", False), ("approved", True), ("done", True)] and paid(site, run.id) == [6]


async def test_a_pipe_gets_an_answer_exactly_and_a_terminal_all_that_cannot_deceive(bramka, capsys, monkeypatch):
    harmless = "1\u00a0000 zł\tfor 👩\u200d💻"
    assert (await bramka("run", "plain", f"{harmless} \x1b[2J.")).stdout_bytes.decode() == f"echo {harmless} \x1b[2J.\n"
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    shell.print_answer(f"{harmless} \x1b[2J\u202e")
    assert capsys.readouterr().out == f"{harmless} \\x1b[2J\\u202e\n"


async def test_a_chat_gives_back_exactly_what_the_person_gave_even_if_it_is_sensitive(site):
    done = await site.bramka("chat", "plain", input=f"1\u00a0000\tzł\n{pay(1, card=CARD)}\ny\n")
    assert done.stdout.splitlines() == ["echo 1\u00a0000\tzł", f"paid 1 with {CARD} for {{}}"]
