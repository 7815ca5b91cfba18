"""Bramka as a user gets it: built, and installed with no extras outside the checkout."""

import json
import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.bytecode import lend_bytecode
from tests.packaging.building import SOURCES, run
from tests.processes import eventually

APP = """
import activities, workers, workflows
from bramka import Agent, Risk, tool
from bramka.testing import ScriptedModel, call

@tool(Risk.CRITICAL)
def whose() -> str:
    return " ".join(module.OWNER for module in (activities, workers, workflows))

agent = Agent("mine", model=ScriptedModel(call("whose"), lambda r: r.messages[-1].results[0].text), tools=[whose])
"""


@pytest.fixture(scope="module")
def install(uv, tmp_path_factory):
    """Gives the bin folder. The dependencies are installed once, and Bramka afresh each time."""
    venv = tmp_path_factory.mktemp("venv")
    run(uv, "venv", "--python", sys.executable, venv)

    def from_source(source):
        run(uv, "pip", "install", "--python", venv, "--reinstall-package", "bramka", f"bramka @ {source}", cwd=venv)
        lend_bytecode(venv)
        return venv / "bin"

    return from_source


def test_every_source_file_is_in_the_sdist_and_the_wheel(repository, built):
    files = [name for name in run("git", "ls-files", *SOURCES, cwd=repository).split() if (repository / name).is_file()]
    with tarfile.open(built[0]) as sdist, zipfile.ZipFile(built[1]) as wheel:
        assert set(files) <= {name.partition("/")[2] for name in sdist.getnames()}
        packaged = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert packaged == {name if name.startswith("bramka/") else f"bramka/{name}" for name in files}


@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_an_installed_worker_serves_an_app_with_its_own_workflows_module(
    source, install, built, repository, deployment
):
    bin, folder = install(built[1].as_uri() if source == "wheel" else f"git+{repository.as_uri()}"), deployment.folder
    find = f"import importlib.util as i, json; print(json.dumps([n for n in {SOURCES} if i.find_spec(n)]))"
    assert json.loads(run(bin / "python", "-I", "-c", find)) == ["bramka"]
    for name in SOURCES[1:]:
        (folder / f"{name}.py").write_text("OWNER = 'mine'")
    (folder / "app.py").write_text(APP)

    command = [bin / "bramka", "worker", "app.py", "--task-queue", deployment.task_queue]
    with (log := folder / "log").open("w") as out:
        worker = subprocess.Popen(command, cwd=folder, env=deployment.env, stdout=out, stderr=out)
    try:
        await eventually(lambda: "Serving" in log.read_text() or worker.poll() is not None, seconds=120)
        assert "Serving" in log.read_text()
        started = await deployment.client.start("mine", "go")
        [approval] = await deployment.approvals(started)
        await deployment.client.decide(approval.approval_id, "approve", "tester")
        assert (await started.result()).output == "mine mine mine"
    finally:
        worker.kill()
        worker.wait()
        print(log.read_text())


IMPORT_EVERYTHING = """
import importlib, json, pkgutil, bramka
problems = {}
for module in pkgutil.walk_packages(bramka.__path__, "bramka.", onerror=lambda name: None):
    if module.name.count(".") == 1:
        facade = importlib.import_module(module.name)
        for name in getattr(facade, "__all__", ()):
            try:
                getattr(facade, name)
            except bramka.BramkaError as error:
                problems[name] = str(error)
print(json.dumps(problems))
"""


def test_a_missing_extra_is_named(install, built, tmp_path):
    bin = install(built[1].as_uri())
    problems = json.loads(run(bin / "python", "-I", "-c", IMPORT_EVERYTHING))
    assert all("bramka[" in problem for problem in problems.values())
    for command, store, extra in [
        ("pending", f"postgresql:///bramka?host={tmp_path}", "postgres"),
        ("inbox", f"sqlite:///{tmp_path}/store.db", "inbox"),
    ]:
        done = subprocess.run([bin / "bramka", command], env={"BRAMKA_STORE": store}, capture_output=True, text=True)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1) and f"bramka[{extra}]" in done.stderr, done.stderr
