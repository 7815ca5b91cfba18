"""The tutorial, followed from its page in an empty folder, with the built wheel and no key.

Python blocks are saved, shell blocks are run in one shell, and the text block after one is what it must print. What the
prose says to type is typed, and the server is restarted where the prose says so. Only two things differ from a reader's
session: uv stands in for pip, and the server has free ports.
"""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field

import pytest

from bramka.workers.devserver import find_temporal
from tests.docs.pages import parsed
from tests.processes import ROOT, free_port

PATIENCE = 120
END = "== the block has ended with"


@dataclass
class Step:
    kind: str
    text: str = ""
    typed: list = field(default_factory=list)
    expected: str = ""


def steps():
    found = []
    for token in parsed(ROOT / "docs/tutorial.md"):
        if token.type == "fence" and token.info == "text":
            found[-1].expected = token.content
        elif token.type == "fence":
            found.append(Step(token.info, token.content))
        elif token.type == "inline" and found:
            found[-1].typed += re.findall(r"[Tt]ype `([^`]+)`", token.content)
            found += [Step("restart")] * token.content.startswith("Restart the server")
            found += [Step("stop")] * ("stop the development server" in token.content)
    return found


def missing(expected, output):
    """The first expected line that is not in the output, in order. `…` stands for any text."""
    position = 0
    for line in expected.splitlines():
        if not (found := re.compile(".*".join(map(re.escape, line.split("…")))).search(output, position)):
            return line
        position = found.start()
    return None


class Terminal:
    def __init__(self, folder, env, log):
        self.log = log
        with log.open("w") as out:
            options = {"stdin": subprocess.PIPE, "stdout": out, "stderr": out, "text": True, "bufsize": 1}
            self.shell = subprocess.Popen(["bash"], cwd=folder, env=env, start_new_session=True, **options)

    def start(self, commands, typed=()):
        self.read = len(self.log.read_text())
        keyboard = shlex.quote("".join(f"{line}\n" for line in typed))
        checked = "".join(f"{line}\n(( status |= $? ))\n" for line in commands.splitlines())
        self.shell.stdin.write(f"status=0\n{{ {checked} }} < <(printf %s {keyboard})\necho {END} $status\n")

    def until(self, pattern):
        deadline = time.monotonic() + PATIENCE
        while not re.search(pattern, output := self.log.read_text()[self.read :]):
            assert time.monotonic() < deadline, f"No {pattern!r} in: {output}"
            time.sleep(0.05)
        return output

    def run(self, commands, typed=()):
        self.start(commands, typed)
        output = self.until(rf"{END} \d+\n")
        assert f"{END} 0" in output, f"{commands}\n{output}"
        return output

    def press_ctrl_c(self):
        os.killpg(self.shell.pid, signal.SIGINT)
        self.until(END)

    def close(self):
        os.killpg(self.shell.pid, signal.SIGKILL)
        self.shell.communicate()


@pytest.mark.timeout(600)
def test_a_newcomer_can_follow_the_tutorial(built, uv, tmp_path):
    (folder := tmp_path / "empty").mkdir()
    ports = {flag: free_port() for flag in ("--port", "--ui-port", "--inbox-port")}
    ours = ("ANTHROPIC_", "BRAMKA_", "OTEL_", "PYTEST_", "PYTHON", "TEMPORAL_", "VIRTUAL_ENV")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)} | {
        "SOURCE": str(built[1]),
        "BRAMKA_STORE": f"sqlite:///{tmp_path}/store/store.db",
        "BRAMKA_TEMPORAL_CLI": find_temporal() or "",
        "TEMPORAL_ADDRESS": f"127.0.0.1:{ports['--port']}",
        "TEMPORAL_CONFIG_FILE": str(tmp_path / "no-profiles.toml"),
    }
    stand_ins = f'trap : INT; pip() {{ {uv} pip "$@"; }}; python3() {{ {sys.executable} "$@"; }}'
    terminal, second = (Terminal(folder, env, tmp_path / name) for name in ("first.log", "second.log"))
    first, serve, approval = terminal, "", ""
    try:
        first.run(stand_ins)
        for step in steps():
            if step.kind == "python":
                (folder / re.match(r"# (\S+)", step.text)[1]).write_text(step.text)
                continue
            if step.kind in ("restart", "stop"):
                first.press_ctrl_c()
            if step.text.startswith("bramka dev"):
                serve = step.text.strip() + "".join(f" {flag} {port}" for flag, port in ports.items())
            if step.kind == "restart" or step.text.startswith("bramka dev"):
                first.start(serve)
                output, terminal = first.until(f"Serving|{END}"), second
            elif step.kind == "sh":
                output = terminal.run(step.text.replace("APPROVAL_ID", approval), step.typed)
                deadline = time.monotonic() + PATIENCE
                last = step.text.splitlines()[-1]
                # These only read, and a reader is slower than the worker.
                while re.match("bramka (pending|show)", last) and missing(step.expected, output):
                    assert time.monotonic() < deadline, output
                    output = terminal.run(last)
            assert not missing(step.expected, output), f"{step.text}\n{output}"
            approval = (re.findall(r"\ba_[0-9a-f]{20}", output) or [approval])[-1]
        assert "2 passed" in output
    finally:
        for one in (first, second):
            one.close()
            print(one.log.read_text())
