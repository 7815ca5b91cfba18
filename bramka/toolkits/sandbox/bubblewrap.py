"""The opt-in engine: real CPython in new Linux namespaces, with an empty root and no network."""

import asyncio
import json
import os
import shutil
import signal
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import Base64Bytes, ValidationError

from bramka.core.base.data import Frozen
from bramka.core.base.errors import SetupError
from bramka.toolkits.sandbox.engine import READ_ONLY, WORK, Engine, Execution, Job
from bramka.toolkits.sandbox.paths import MAX_FILES

_NOBODY = 65534
_GRACE_SECONDS = 10
_PAGE = 4096  # A file takes at least this much of a tmpfs.
_PROCESSES = 8
_OF_A_PREFIX = ("bin", "lib", "lib64", "pyvenv.cfg")  # Not a whole prefix: images keep apps in /usr/src.
_SHARED = ("/etc/ld.so.cache", "/etc/alternatives", "/etc/fonts", "/usr/share/zoneinfo", "/usr/share/fonts")
_ENVIRONMENT = {
    "PATH": "/usr/bin:/bin",
    "HOME": "/tmp",
    "PYTHONUTF8": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    "MPLBACKEND": "Agg",
    "OPENBLAS_NUM_THREADS": "1",  # A thread counts as a process, and each reserves memory.
    "OMP_NUM_THREADS": "1",
}


class _Report(Frozen):
    """What `guest` says. The code could forge it, so it is trusted no more than the code."""

    output: str
    stopped: str | None
    status: int
    files: dict[str, Base64Bytes]


class Bubblewrap(Engine):
    """An engine for a `Sandbox` that runs real CPython, with its packages, in new Linux namespaces.

    It needs `bwrap` 0.8 or later on the worker's PATH, and unprivileged user namespaces.

    Default container profiles often forbid those. The code can read the system's and the interpreter's `bin` and `lib`,
    fonts and time zones, and a root worker drops to `nobody` for it. The interpreter cannot be under `/work`, `/inputs`
    or `/skill`.

    The memory limit is on the address space of each of at most 8 processes or threads. Shared memory does not count, so
    give the worker's container a memory limit too. The code talks to the host's kernel with no filter on system calls.

    Args:
        python: The interpreter, 3.11 or later. The code can read its whole environment, so keep secrets out of that.

    Example:
        ```python
        sandbox = Sandbox(engine=Bubblewrap(python="/opt/analysis/bin/python"))
        ```
    """

    language = "This is CPython, with the packages that are installed for it. You cannot install more."

    def __init__(self, python: str | Path = "/usr/bin/python3") -> None:
        self._python = Path(python).absolute()

    def check(self) -> None:
        """Raises `SetupError` if `bwrap` or the interpreter is missing."""
        self._program()

    async def run(self, job: Job) -> Execution:
        """Run the code in namespaces of its own. Raises `SetupError` if they cannot be made."""
        limits = job.limits
        # The kernel applies no process limit to root.
        user: dict[str, Any] = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        if user:
            await asyncio.to_thread(_chown_to_nobody, job.root)
        program, *arguments = self._command(job)
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        try:
            process = await asyncio.create_subprocess_exec(
                program, *arguments, env=_ENVIRONMENT, cwd="/", start_new_session=True, **pipes, **user
            )
        except OSError as error:
            raise SetupError(f"Bubblewrap did not start: {error}.") from None
        try:
            async with asyncio.timeout(limits.time.total_seconds() + _GRACE_SECONDS):
                report = _Report.model_validate_json(await _communicate(process, job))
        except TimeoutError:
            return Execution("", limits.out_of_time)
        except ValidationError:
            return Execution("", "The sandbox gave no report: the code stopped it, or left a file that cannot be read.")
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            await process.communicate()
        output = report.output[: limits.output_bytes]
        if report.stopped:
            reasons = {"time": limits.out_of_time, "output": limits.too_much_output}
            return Execution(output, reasons.get(report.stopped, limits.too_many_bytes))
        if report.status and output.rstrip().endswith("\nMemoryError"):
            return Execution(output, limits.out_of_memory)
        if report.status:
            return Execution(output, f"The code ended with exit status {report.status}.")
        return Execution(output, files=report.files)

    def _program(self) -> str:
        if (program := shutil.which("bwrap")) is None:
            raise SetupError("The sandbox needs bwrap on the worker's PATH. Install bubblewrap (Linux only).")
        if not self._python.is_file():
            raise SetupError(f"The sandbox's Python, {self._python}, does not exist. Set Bubblewrap(python=…).")
        if any(path.parts[1] in (WORK, *READ_ONLY) for path in (self._python, self._python.resolve())):
            raise SetupError(f"The sandbox has a folder of its own where {self._python} is. Use a Python elsewhere.")
        return program

    def _command(self, job: Job) -> list[str]:
        command = [self._program(), "--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"]
        command += ["--die-with-parent", "--new-session", "--hostname", "sandbox", "--dev", "/dev"]
        for folder in (f"/{WORK}", "/tmp"):
            command += ["--size", str(job.limits.file_bytes + MAX_FILES * _PAGE), "--tmpfs", folder]
        prefixes = [Path("/"), Path("/usr"), self._python.parent.parent, self._python.resolve().parent.parent]
        for path in dict.fromkeys([*(str(prefix / part) for prefix in prefixes for part in _OF_A_PREFIX), *_SHARED]):
            command += ["--ro-bind-try", path, path]
        for name in READ_ONLY:
            command += ["--ro-bind", str(job.root / name), f"/{name}"]
        command += ["--ro-bind", str(job.root / WORK), "/.kept"]
        guest = files("bramka.toolkits.sandbox").joinpath("guest.py").read_text(encoding="utf-8")
        return [*command, "--remount-ro", "/dev", "--remount-ro", "/", str(self._python), "-I", "-S", "-c", guest]


async def _communicate(process: asyncio.subprocess.Process, job: Job) -> bytes:
    """Hand over the job, and take the report. The guest writes one byte first, to say that the sandbox stands."""
    assert process.stdin and process.stdout and process.stderr
    if not await process.stdout.read(1):
        complaint = (await process.stderr.read(1_000)).decode(errors="replace").strip()
        raise SetupError(f"Bubblewrap did not start: {complaint}")
    request = job.limits.model_dump(exclude={"time"}) | {"seconds": job.limits.time.total_seconds()}
    request |= {"code": job.code, "argv": list(job.argv), "files": MAX_FILES, "processes": _PROCESSES}
    process.stdin.write(json.dumps(request).encode())
    process.stdin.close()
    try:
        return await process.stdout.readexactly(2 * job.limits.file_bytes + 6 * job.limits.output_bytes + 4_000_000)
    except asyncio.IncompleteReadError as end:
        return end.partial


def _chown_to_nobody(root: Path) -> None:
    for path in [root, *root.rglob("*")]:
        os.chown(path, _NOBODY, _NOBODY)
