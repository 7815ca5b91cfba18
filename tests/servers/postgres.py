"""A real PostgreSQL server in a temporary folder, on a free loopback port."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from tests.processes import free_port

HOW_TO_GET_IT = "PostgreSQL is not installed. Install it, or set BRAMKA_TEST_POSTGRES_BIN to the folder with initdb."


def find_postgres():
    named = os.environ.get("BRAMKA_TEST_POSTGRES_BIN")
    on_path = shutil.which("initdb")
    folders = [named, *sorted(Path("/usr/lib/postgresql").glob("*/bin")), on_path and Path(on_path).resolve().parent]
    return next((Path(folder) for folder in folders if folder and (Path(folder) / "pg_ctl").exists()), None)


class PostgresServer:
    def __init__(self):
        self._bin = find_postgres()
        self._folder = Path(tempfile.mkdtemp(prefix="bramka-postgres-"))
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL does not run as root.
        self.port = free_port()

    def __enter__(self):
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--username=bramka", "--auth=trust", "--encoding=UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(check=False)
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "--wait", "-o", options, "-l", str(self._folder / "log"))

    def stop(self, check=True):
        """As abruptly as a crash."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate", check=check)

    def new_database(self):
        name = f"db_{uuid.uuid4().hex[:12]}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, database):
        return f"postgresql://bramka@127.0.0.1:{self.port}/{database}"

    def _run(self, program, *arguments, check=True):
        command = [self._bin / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._folder, check=check, stdout=subprocess.DEVNULL)
