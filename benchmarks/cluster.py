"""A Temporal dev server as a process that a benchmark can kill and start again."""

import subprocess

from temporalio.client import Client

from bramka.workers.devserver import SETTINGS, find_temporal
from tests.processes import eventually, free_port


class TemporalServer:
    def __init__(self, folder):
        self._port = free_port()
        self._command = [find_temporal() or "temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1"]
        self._command += ["--port", str(self._port), "--db-filename", str(folder / "temporal.db")]
        self._command += [part for setting in SETTINGS for part in ("--dynamic-config-value", setting)]
        self._command += ["--sqlite-pragma", "journal_mode=WAL"]

    async def __aenter__(self):
        self.client = await self.start()
        return self

    async def __aexit__(self, *_):
        self.kill()

    async def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        return await eventually(self._connect)

    def kill(self):
        self._process.kill()
        self._process.wait()

    async def _connect(self):
        try:
            return await Client.connect(f"127.0.0.1:{self._port}")
        except RuntimeError:
            return None
