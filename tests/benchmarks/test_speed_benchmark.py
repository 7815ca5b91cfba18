"""The benchmark checks each run's answer itself. No time is asserted here."""

import json
import subprocess
import sys

import pytest

from benchmarks.speed import model, report, script
from benchmarks.speed.contenders import PydanticAI
from tests.processes import ROOT


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    "names",
    [
        ["throughput", "parked"],
        pytest.param(
            [
                "decisions",
                "allowances",
                "long-run",
                "long-chat",
                "stores",
                "ceiling",
                "in-flight",
                "sensitive",
                "costs",
                "startup",
            ],
            marks=pytest.mark.opt_in,
        ),
    ],
    ids=" ".join,
)
def test_the_benchmark_runs_at_a_tiny_size(names):
    command = [sys.executable, "-m", "benchmarks.speed", *names, "--scale=0.001", "--repeats=1"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    sections = done.stdout.split("\n## ")[1:]
    assert len(sections) == len(names)
    assert all("| --- |" in section for section in sections)
    assert ("Bramka / pydantic-ai" in done.stdout) == ("throughput" in names)


async def test_the_peer_keeps_its_connection_to_the_model_from_step_to_step():
    async with PydanticAI() as peer:
        await peer.run(5, 100)
        assert (peer.folder / "model.log").read_text().count("Connected") == 1


def test_the_stand_in_model_proposes_the_same_call_streamed_or_not():
    request = {"tools": [{"input_schema": {}}], "messages": [script.task(3, 50), script.page(1, 3, 50, False)]}
    whole = json.loads(model.respond(json.dumps(request).encode())[1])
    lines = model.respond(json.dumps(request | {"stream": True}).encode())[1].splitlines()
    (delta,) = [json.loads(line.removeprefix("data: "))["delta"] for line in lines if "partial_json" in line]
    assert whole["content"][0]["input"] == json.loads(delta["partial_json"])
    assert whole["content"][0]["input"] == {"number": 2, "pages": 3, "size": 50, "pay": False}


def test_the_median_decides_whether_a_target_is_met():
    assert report.target("x", [1, 1.9, 9], least=2) == ("x", "1.90 (1.00 to 9.0)", "at least 2", "**missed**")
    assert report.target("x", [1, 1.9, 9], most=2)[-1] == "met"


def test_help_imports_none_of_the_heavy_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "bramka.workers.cli", "--help"]
    log = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & {"temporalio", "anthropic", "genai_prices", "httpx", "mcp", "fastapi", "psycopg", "jwt"}
