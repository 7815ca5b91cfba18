"""Starts `bramka` processes as forks of one that has imported Bramka and its libraries, which saves seconds each time.

A fork is a real process, with its own arguments, environment, folder, streams and exit code. It imports the app for
itself. Run as a script, this file is the process that forks.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading

MODULE = "bramka.workers.cli"
LIBRARIES = """temporalio.client temporalio.worker httpx httpcore jwt rich.console rich.table rich.progress anthropic
anthropic.resources mcp jsonschema psycopg genai_prices.data uvicorn"""
LEFT_OUT = ("__main__", "embeddings", "vectors", "exporting")
"""Of Bramka's modules. Their libraries start threads, or read the environment, as they are imported."""
READ_AT_START = ("PYTHON", "LD_", "LC_", "LANG", "TZ", "TMPDIR", "ANTHROPIC_LOG", "OTEL_PROPAGATORS", "OTEL_PYTHON")
"""Variables that Python or those libraries read only once. A process that needs other values cannot be a fork."""

_starting = threading.Lock()
_exit_codes = []


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(READ_AT_START) and name != "PYTHONPATH"}


_OURS = _read_at_start(os.environ)


def can_fork(env):
    return sys.platform == "linux" and _read_at_start(env) == _OURS


class Fork:
    """A running `bramka` command, with the part of `subprocess.Popen` that tests use.

    The streams are open files, or their numbers.
    """

    def __init__(self, arguments, *, env, cwd, stdin, stdout, stderr):
        job = json.dumps({"arguments": arguments, "env": env, "cwd": str(cwd)}).encode()
        streams = [file if isinstance(file, int) else file.fileno() for file in (stdin, stdout, stderr)]
        self.returncode = None
        self._reports, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, _starting:
            socket.send_fds(_parent(), [job], [*streams, theirs.fileno()])
        self.pid = int(self._reports.recv(32))

    def poll(self):
        if self.returncode is None:
            # Only peeking leaves the answer for another thread that is waiting too.
            with contextlib.suppress(BlockingIOError):
                self.returncode = int(self._reports.recv(32, socket.MSG_PEEK | socket.MSG_DONTWAIT))
        return self.returncode

    def wait(self, timeout=None):
        ended = select.poll()
        ended.register(self._reports, select.POLLIN)
        if not ended.poll(None if timeout is None else 1000 * timeout):
            raise subprocess.TimeoutExpired(MODULE, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __del__(self):
        self._reports.close()


@functools.cache
def _parent():
    """The socket of the process that forks. It ends when the socket closes."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    env = {name: value for name, value in os.environ.items() if not name.startswith(READ_AT_START)} | _OURS
    with theirs:
        process = subprocess.Popen([sys.executable, "-P", __file__], env=env, stdin=theirs, stdout=subprocess.DEVNULL)
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def _fork_for_each_job():
    """Returns only in a fork, with its job and its three streams."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as jobs:
        while True:
            job, files, *_ = socket.recv_fds(jobs, 2**18, 4)
            if not job:
                os._exit(0)
            if os.fork() == 0:
                break
            for file in files:
                os.close(file)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    *streams, reports = files
    if pid := os.fork():  # Only a parent learns an exit code, so one stays behind to report it.
        for stream in streams:
            os.close(stream)
        with contextlib.suppress(OSError):
            os.write(reports, b"%d" % pid)
            os.write(reports, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.close(reports)
    return json.loads(job), streams


def _become(job, streams):
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.dup2(streams[number], number)
        os.close(streams[number])
        old = getattr(sys, name)
        new = os.fdopen(number, old.mode, buffering=1, encoding=old.encoding, errors=old.errors, closefd=False)
        setattr(sys, name, new)
    os.environ.clear()
    os.environ.update(job["env"])
    os.chdir(job["cwd"])
    sys.path[:0] = [os.getcwd(), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    sys.argv[1:] = job["arguments"]
    try:
        runpy.run_module(MODULE, run_name="__main__", alter_sys=True)
        _exit_codes.append(0)
    except SystemExit as ending:
        _exit_codes.append(ending.code if isinstance(ending.code, int) else int(ending.code is not None))
        raise


def _leave_at_once():
    """Once threads and other exit handlers are done. Freeing each object would copy every page that forks share."""
    for code in _exit_codes:
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(code)


def import_all():
    for library in LIBRARIES.split():
        importlib.import_module(library)
    for module in pkgutil.walk_packages(importlib.import_module("bramka").__path__, "bramka."):
        if not module.name.endswith(LEFT_OUT):
            importlib.import_module(module.name)
    assert len(os.listdir("/proc/self/task")) == 1, "A fork would lack a thread that an import has started."


if __name__ == "__main__":
    atexit.register(_leave_at_once)
    gc.disable()
    import_all()
    gc.freeze()
    gc.enable()
    _become(*_fork_for_each_job())
