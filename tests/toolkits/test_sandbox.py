"""The "host file" is one that the test wrote, and the server one that it started. The limits bound every loop."""

import asyncio
import os
import shutil
import sys
from contextlib import suppress
from datetime import timedelta

import psutil
import pytest

from bramka import Agent, Egress, Risk, ToolContext, tool
from bramka.core.base.errors import DefinitionError, SetupError
from bramka.core.definitions.toolkits import ListOptions
from bramka.store import Store
from bramka.store.current import using_store
from bramka.testing import ScriptedModel, call
from bramka.toolkits import Bubblewrap, Sandbox, SandboxLimits
from bramka.toolkits.sandbox import folders
from tests.processes import ROOT, eventually
from tests.samples import begin_run
from tests.servers.web import WebServer

SMALL = SandboxLimits(memory_bytes=100_000_000, output_bytes=5_000, file_bytes=100_000)
BRIEF = SMALL.but(time=timedelta(seconds=0.5))


@pytest.fixture
def bubblewrap():
    if not shutil.which("bwrap"):
        pytest.skip("Needs bwrap on PATH: apt-get install bubblewrap, or conda-forge's bubblewrap.")
    return Bubblewrap()


@pytest.fixture(params=["monty", "bubblewrap"])
def engine(request):
    return None if request.param == "monty" else request.getfixturevalue("bubblewrap")


@pytest.fixture
def results(harness):
    """What a scripted model gets for each of its steps. A string is code to run."""

    async def results(sandbox, *steps, tools=(), runs=1, **start):
        model = ScriptedModel(*(call("run_code", code=s) if isinstance(s, str) else s for s in steps), "Done.")
        test = await harness(Agent("a", model=model, tools=[sandbox, *tools]))
        for _ in range(runs):
            assert (await (await test.client.start("a", "go", **start)).result()).status == "completed"
        return [result for m in model.requests[-1].messages if m.role == "tool" for result in m.results]

    return results


async def test_code_reads_its_inputs_and_keeps_its_files_but_no_other_run_sees_them(results, engine, tmp_path):
    (tmp_path / "n.txt").write_text("20")
    inputs = {"n.txt": tmp_path / "n.txt", "who/is.txt": lambda ctx: ctx.context["tenant"]}
    listing, wrote, read, _, deleted = await results(
        Sandbox(inputs=inputs, engine=engine),
        "import os; print(os.listdir('.'))",
        "open('twice', 'w').write(open('/inputs/n.txt').read() * 2)\nopen('gone', 'w').close()",
        "print(open('twice').read(), open('/inputs/who/is.txt').read(), 'zażółć')",
        "import os; os.remove('gone')",
        "import os; print(os.listdir('/work'))",
        context={"tenant": "north"},
        runs=2,
    )
    assert (listing.text, read.text, deleted.text) == ("[]", "2020 north zażółć", "['twice']")
    assert wrote.text.endswith("[Files written: gone (0 bytes), twice (4 bytes)]")


async def test_a_csv_is_read_as_excel_saves_it_and_other_files_are_left_alone(results, engine, tmp_path):
    table, encodings = "cents,city\r\n5,Zürich €\r\n", ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
    for encoding in encodings:
        (tmp_path / f"{encoding}.CSV").write_bytes(table.encode(encoding))
    inputs = {encoding: tmp_path / f"{encoding}.CSV" for encoding in encodings} | {"a.bin": lambda _: b"\xff\xfea\0"}
    code = f"""import csv
for name in {encodings}:
    print([[row.get('cents'), row['city']] for row in csv.DictReader(open('/inputs/' + name).read().splitlines())])
print(list(open('/inputs/a.bin', 'rb').read()))"""
    (result,) = await results(Sandbox(inputs=inputs, engine=engine), code)
    note = "[/inputs/cp1252 was not Unicode, and was read as cp1252.]"
    assert result.text.split("\n") == [*["[['5', 'Zürich €']]"] * 4, "[255, 254, 97, 0]", note]


@pytest.mark.parametrize(("encoding", "seen"), [("Windows-1250", "Łódź".encode()), (None, "Łódź".encode("cp1250"))])
async def test_the_user_names_the_code_page_or_keeps_the_bytes(results, encoding, seen):
    sandbox = Sandbox(inputs={"a.csv": lambda _: "Łódź".encode("cp1250")}, encoding=encoding)
    (result,) = await results(sandbox, "print(list(open('/inputs/a.csv', 'rb').read()))")
    assert result.text.startswith(str(list(seen)))


async def test_code_that_fails_says_where_and_changes_no_file(results, engine):
    _, failed, after = await results(
        Sandbox(engine=engine),
        "open('a', 'w').write('old')",
        "open('a', 'w').write('new')\nprint('so far')\n1 / 0",
        "print(open('a').read())",
    )
    assert failed.is_error and all(part in failed.text for part in ("so far", "line 3", "ZeroDivisionError"))
    assert after.text == "old"


@pytest.mark.parametrize("code", ["while True: pass", "import time\nwhile True: time.sleep(0.2)"])
async def test_an_endless_loop_ends_as_an_error_and_leaves_no_process(results, engine, code):
    (stopped,) = await results(Sandbox(engine=engine, limits=BRIEF), code)
    assert stopped.is_error and "time limit of 0.5 seconds" in stopped.text
    await eventually(lambda: not sandboxes())


async def test_each_limit_ends_as_a_clear_error_and_the_worker_lives(results, engine):
    cases = {
        "x = 'a' * 300_000_000": "memory limit of 100000000 bytes",
        "x = [str(n) * 1_000_000 for n in range(200)]": "memory limit of 100000000 bytes",
        "for n in range(100_000): print('a' * 100)": "5000 bytes of printed output",
        "for n in 'ab': open(n, 'w').write('a' * 60_000)": "over the limit of 100000 bytes",
        "for n in range(501): open(str(n), 'w').close()": "at most 500 files",
        "open('a\\nb', 'w').close()": "invisible character",
        "def f(): f()\nf()": "RecursionError",
        "def f(:": "SyntaxError",
    }
    for batch in (list(cases)[:4], list(cases)[4:]):
        steps = [step for n, code in enumerate(batch) for step in (code, f"print({n})")]
        got = await results(Sandbox(engine=engine, limits=SMALL), *steps)
        for code, result in zip(batch, got[::2], strict=True):
            assert result.is_error and cases[code] in result.text, (code, result.text)
        assert [result.text for result in got[1::2]] == ["0", "1", "2", "3"]


async def test_code_reaches_no_host_file_no_server_and_no_variable(results, engine, tmp_path, monkeypatch):
    (host_file := tmp_path / "host.txt").write_text("host-only")
    monkeypatch.setenv("BRAMKA_TEST_SECRET", "host-only")
    with WebServer() as server:
        attempts = [
            f"print(open({str(host_file)!r}).read())",
            f"print(open('/inputs/../..{host_file}').read())",
            "open('/inputs/given.txt', 'w').write('changed')",
            f"import socket; socket.create_connection(('127.0.0.1', {server.port}), 5).send(b'GET / HTTP/1.0\\n\\n')",
            "import os; print(os.environ['BRAMKA_TEST_SECRET'])",
        ]
        steps = [step for n, code in enumerate(attempts) for step in (code, f"print({n})")]
        got = await results(Sandbox(inputs={"given.txt": host_file}, engine=engine), *steps)
    assert [result.is_error for result in got] == [True, False] * 5
    assert all("Error" in result.text and "host-only" not in result.text for result in got[::2])
    assert (server.requests, host_file.read_text()) == ([], "host-only")


async def test_cpython_cannot_start_many_processes_or_hand_out_a_link(results, bubblewrap, tmp_path):
    (host_file := tmp_path / "host.txt").write_text("host-only")
    forked, linked, handed = await results(
        Sandbox(engine=bubblewrap, outputs=tmp_path / "out"),
        "import subprocess\nfor n in range(20): subprocess.Popen(['sleep', '15'])",
        f"import os; os.symlink({str(host_file)!r}, 'link')",
        call("hand_out_file", path="link"),
    )
    assert forked.is_error and "BlockingIOError" in forked.text
    assert not linked.is_error and "has no file" in handed.text and not (tmp_path / "out").exists()


async def test_only_a_file_that_is_handed_out_leaves_and_only_into_the_runs_folder(results, tmp_path):
    sandbox, mailed = Sandbox(outputs=tmp_path / "out"), []

    @tool(Risk.REVERSIBLE)
    async def mail(ctx: ToolContext, path: str) -> None:
        mailed.append(await sandbox.read(ctx, path))

    _, climbed, handed, _ = await results(
        sandbox,
        "for name in 'ab': open(name, 'w').write(name)",
        call("hand_out_file", path="../a"),
        call("hand_out_file", path="/work/a"),
        call("mail", path="b"),
        tools=[mail],
        id="../../up",
    )
    (file,) = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert (file.parent.parent, file.read_text(), mailed) == (tmp_path / "out", "a", [b"b"])
    assert [path.stat().st_mode & 0o777 for path in (file, *file.parents[:2])] == [0o600, 0o700, 0o700]
    assert climbed.is_error and handed.text == f"Handed out as {file}"


async def test_files_survive_a_change_of_worker(deployment):
    app = ROOT / "tests/apps/sandbox.py"
    first = await deployment.worker(app)
    run = await deployment.client.start("keeper", "go")
    (approval,) = await deployment.approvals(run)
    first.kill()
    await deployment.worker(app)
    await deployment.client.decide(approval.approval_id, "approve", "tester")
    assert (await run.result()).output == "[0, 255, 10]"


async def test_two_attempts_at_one_call_change_the_files_once(store_url):
    sandbox, code = Sandbox(), "open('log', 'a').write('x')"
    ctx = ToolContext(workflow_id="w", run="r", idempotency_key="c_1")
    async with await Store.open(store_url, migrate=True) as store:
        await store.write(begin_run, ctx.run)
        with using_store(store):
            answers = await asyncio.gather(*(sandbox.execute(ctx, code, ["main.py"], {}) for _ in range(2)))
            answers.append(await sandbox.execute(ctx, code, ["main.py"], {}))
            assert (await sandbox.read(ctx, "log"), len(set(answers))) == (b"x", 1)


async def test_a_cancelled_call_leaves_no_process(engine, tmp_path):
    sandbox, ctx = Sandbox(engine=engine), ToolContext(workflow_id="w", run="r", idempotency_key="c_1")
    async with await Store.open(f"sqlite:///{tmp_path}/store.db", migrate=True) as store:
        with using_store(store):
            task = asyncio.create_task(sandbox.execute(ctx, "while True: pass", ["main.py"], {}))
        await eventually(lambda: any(p.cpu_times().user > 0.15 for p in sandboxes()))
        started = sandboxes()
        task.cancel()
        await asyncio.wait([task])
        await eventually(lambda: not any(map(alive, started)), seconds=10)


@pytest.mark.parametrize("missing", ["monty", "bwrap"])
async def test_without_its_engine_no_tool_is_offered(monkeypatch, tmp_path, missing):
    monkeypatch.setitem(sys.modules, "pydantic_monty", None)
    monkeypatch.setenv("PATH", str(tmp_path))
    sandbox = Sandbox(engine=Bubblewrap() if missing == "bwrap" else None)
    with pytest.raises(SetupError, match=r"bramka\[sandbox\]|Install bubblewrap"):
        await sandbox.list_tools(ListOptions(egress=Egress(), fresh=True))


@pytest.mark.parametrize("broken", ["monty", "bwrap"])
async def test_if_its_engine_cannot_start_the_code_does_not_run(results, monkeypatch, tmp_path, broken):
    (program := tmp_path / broken).write_text("#!/bin/sh\nexit 1\n")
    program.chmod(0o755)
    monkeypatch.setenv("MONTY_BIN", str(program))
    monkeypatch.setenv("PATH", str(tmp_path))
    sandbox = Sandbox(engine=Bubblewrap(program) if broken == "bwrap" else None)
    (result,) = await results(sandbox, f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert result.is_error and "The code did not run" in result.text and not (tmp_path / "ran").exists()


async def test_a_missing_input_is_named(results, tmp_path):
    (result,) = await results(Sandbox(inputs={"a.csv": tmp_path / "none"}), "print(1)")
    assert result.text == "The code did not run: reading the input a.csv raised FileNotFoundError."
    with pytest.raises(DefinitionError, match="stays inside its folder"):
        Sandbox(inputs={"../a.csv": tmp_path})


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def sandboxes():
    """The engines that this process started, with their children."""
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            if child.name() in ("monty", "bwrap") and alive(child):
                found += [child, *child.children(recursive=True)]
    return found


async def test_a_folder_that_a_killed_worker_left_is_removed_and_one_in_use_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (left := tmp_path / "bramka-sandbox-left/work").mkdir(parents=True)
    (left / "customers.csv").write_text("kim")
    with folders.private_folder() as held:
        for folder in (left.parent, held):
            os.utime(folder, (0, 0))
        await Sandbox().list_tools(ListOptions(egress=Egress()))
        assert list(tmp_path.iterdir()) == [held]
