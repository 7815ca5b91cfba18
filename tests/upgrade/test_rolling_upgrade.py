"""The last release, built from git with its own locked dependencies, beside this code on one queue and one store."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.bytecode import lend_bytecode
from tests.processes import OUTSIDE_DATA, ROOT, Deployment, eventually

LAST_RELEASE = "276b89d"
CARD = "card-4242"

pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="session")
def last_release(tmp_path_factory):
    """Its `bramka` program."""
    if not ((uv := shutil.which(ROOT / ".uv/bin/uv") or shutil.which("uv")) and shutil.which("git")):
        pytest.skip("This needs git and uv. `make install` puts uv in .uv/.")
    folder = tmp_path_factory.mktemp("last-release")
    archive = subprocess.run(["git", "archive", LAST_RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"{OUTSIDE_DATA} This clone lacks the last release, {LAST_RELEASE}: run `git fetch --unshallow`.")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    install = [uv, "sync", "--quiet", "--frozen", "--no-dev", "--no-editable", "--extra=postgres", "-p", sys.executable]
    subprocess.run(install, cwd=folder, env=os.environ | {"UV_PROJECT_ENVIRONMENT": str(folder / "env")}, check=True)
    lend_bytecode(folder / "env")
    return folder / "env/bin/bramka"


class OldDeployment(Deployment):
    """The same queue and store, with the last release's program."""

    def __init__(self, new, program):
        (folder := new.folder / "old").mkdir()
        super().__init__(new.temporal, folder, new.store, new.task_queue)
        self.env, self._program = new.env | {"RELEASE": "old"}, program

    def spawn(self, arguments, env, **options):
        options["cwd"] = self.folder  # Away from the checkout, which it must not import.
        return subprocess.Popen([self._program, *map(str, arguments)], env=self.env | env, **options)


@pytest.fixture
def releases(temporal, last_release, store_url, tmp_path):
    new = Deployment(temporal, tmp_path, store_url)
    new.env["RELEASE"] = "new"
    old = OldDeployment(new, last_release)
    yield old, new
    for worker in old.workers:
        worker.kill()
        print(worker.log)


async def printed(deployment, *command):
    done = await deployment.bramka(*command, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


async def test_every_run_finishes_once_whichever_release_opened_its_approval(releases, temporal, tmp_path):
    old, new = releases
    app, handles, decided = shutil.copy(Path(__file__).with_name("app.py"), tmp_path), {}, set()

    async def start_by_wire(name, workflow, **input):
        place = {"id": f"{new.task_queue}-{name}", "task_queue": new.task_queue}
        handles[name] = await temporal.start_workflow(workflow, {"agent": "shop", **input}, **place)

    async def start(name, starting):
        handles[name] = temporal.get_workflow_handle((await starting).id)

    async def asked(order):
        async def find():
            return [one for one in await new.client.pending() if one.arguments["order"] == order]

        return (await eventually(find))[0].approval_id

    async def approve(order, through=None):
        approval_id = await asked(order)
        decided.add(approval_id)
        if through:
            done = await through.bramka("approve", approval_id, "--by", "lead")
            assert done.returncode == 0, done.stdout + done.stderr
        else:
            await new.client.decide(approval_id, "approve", "lead")

    async def ended(name):
        return await asyncio.wait_for(handles[name].result(), 60)

    async def chat_is_idle(turns):
        async def check():
            state = await handles["chat"].query("state")
            return (state["phase"], state["turns"]) == ("idle", turns)

        await eventually(check)

    # The last release alone makes the store, opens approvals and leaves one chat idle and one waiting.
    old_worker = await old.worker(app)
    await start_by_wire("stays", "AgentRun", task="Refund old-old")
    await start_by_wire("run", "AgentRun", task="Refund old-new new-old")
    await start_by_wire("call", "GatedCall", tool="refund", arguments={"order": "call-old-new", "card": CARD})
    await start_by_wire("chat", "AgentRun", task="Hello", chat=True)
    await start_by_wire("waiting chat", "AgentRun", task="Refund chat-old-new", chat=True)
    for name in ("stays", "run", "call", "waiting chat"):
        await eventually(lambda name=name: handles[name].query("pending"))
    await chat_is_idle(1)

    too_early = await new.bramka("pending")
    assert too_early.returncode == 1 and "bramka migrate" in too_early.stderr
    assert (await old.bramka("migrate")).returncode == 2, "This is not the last release."
    assert (await new.bramka("migrate")).returncode == 0

    async with new:
        client = new.client
        await approve("old-old", through=new)  # The worker that was running as the store changed goes on.
        await ended("stays")
        assert await old_worker.stop() == 0

        # This release alone finishes what the last opened, and opens more.
        new_worker = await new.worker(app)
        await approve("old-new", through=old)
        await approve("call-old-new")
        waiting_chat = client.run(handles["waiting chat"].id)
        assert (await waiting_chat.reply(await waiting_chat.send("Anything?"))).text == "Dealt with 0."
        await approve("chat-old-new")
        await waiting_chat.close()
        await ended("waiting chat")
        await start("new run", client.start("shop", "Refund run-new-old run-old-either"))
        # Callers are upgraded last: this release's `Client` would keep the card out of history, in a new field.
        await start_by_wire("new call", "GatedCall", tool="refund", arguments={"order": "call-new-old", "card": CARD})
        await client.run(handles["chat"].id).send("Refund chat-new-old")
        opened_by_new = ["new-old", "run-new-old", "call-new-old", "chat-new-old"]
        for order in opened_by_new:
            await asked(order)
        await ended("call")
        assert await new_worker.stop() == 0

        # A worker of the last release restarts on the migrated store, and alone finishes those.
        old_worker = await old.worker(app)
        assert len(await printed(old, "pending")) == len(opened_by_new)
        for order in opened_by_new:
            await approve(order)
        await asyncio.gather(ended("run"), ended("new call"), asked("run-old-either"))
        await chat_is_idle(2)

        # Both take tasks from the queue.
        await new.worker(app)
        for n in range(3):
            await start(f"mixed {n}", client.start("shop", f"Refund first-{n} second-{n}"))
        await client.run(handles["chat"].id).send("Refund chat-either")
        either = ["run-old-either", "chat-either", *(f"{which}-{n}" for which in ("first", "second") for n in range(3))]
        for order in either:
            await approve(order)
        await chat_is_idle(3)
        await client.run(handles["chat"].id).close()
        results = {name: await ended(name) for name in handles}
        assert await old_worker.stop() == 0
        again = await client.start_call("shop", "refund", {"order": "old-old", "card": CARD})
        assert (await again.result()).outcome == "refused"
        assert await client.pending() == []

        await eventually(lambda: len(set((tmp_path / "notices.txt").read_text().split())) == 2 * len(decided))
        for release in (old, new):
            chains = await printed(release, "audit", "--verify")
            assert len(chains) > len(handles) and all(chain["broken_at"] is None for chain in chains)
        records = await printed(new, "audit")

    assert {result.get("status") or result["outcome"] for result in results.values()} == {"completed", "done"}
    paid = [line.split() for line in (tmp_path / "paid.txt").read_text().splitlines()]
    by_old, by_new = ["old-old", *opened_by_new], ["old-new", "call-old-new", "chat-old-new"]
    assert sorted((order, card) for order, card, _ in paid) == sorted((o, CARD) for o in by_old + by_new + either)
    paid_by = {order: release for order, _, release in paid if order not in either}
    assert paid_by == dict.fromkeys(by_old, "old") | dict.fromkeys(by_new, "new")
    assert sorted(r["approval_id"] for r in records if r["event"] == "approval.closed") == sorted(decided)
    assert CARD not in json.dumps(records)
