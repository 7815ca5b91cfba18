"""A real PostgreSQL server in a temporary folder, on a free loopback port."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

from tests.processes import free_port

HOW_TO_GET_IT = "PostgreSQL is not installed. Install it, or set BRAMKA_TEST_POSTGRES_BIN to the folder with initdb."


def find_postgres():
    named = os.environ.get("BRAMKA_TEST_POSTGRES_BIN")
    on_path = shutil.which("initdb")
    folders = [named, *sorted(Path("/usr/lib/postgresql").glob("*/bin")), on_path and Path(on_path).resolve().parent]
    return next((Path(folder) for folder in folders if folder and (Path(folder) / "pg_ctl").exists()), None)


def find_pgbouncer():
    return shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")


class PostgresServer:
    def __init__(self, standby_of=None, flushing=False):
        self._primary, self._flushing = standby_of, flushing
        self._bin = find_postgres()
        self._folder = Path(tempfile.mkdtemp(prefix="bramka-postgres-"))
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL does not run as root.
        self.port = free_port()

    def __enter__(self):
        if self._user:
            shutil.chown(self._folder, self._user)
        if self._primary:
            source = f"--dbname={self._primary.url('postgres')}"
            self._run("pg_basebackup", source, "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
        else:
            self._run("initdb", "--username=bramka", "--auth=trust", "--encoding=UTF8", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(check=False)
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        if not self._flushing:
            options += " -c fsync=off -c full_page_writes=off"  # Tests crash the server, and never the machine.
        self._run("pg_ctl", "start", "--wait", "-o", options, "-l", str(self._folder / "log"))

    def stop(self, check=True):
        """As abruptly as a crash."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate", check=check)

    def cpu_seconds(self):
        """Of the server and all its processes, including those that have ended."""
        server = psutil.Process(int((self._folder / "data/postmaster.pid").read_text().split()[0]))
        while True:
            with suppress(psutil.NoSuchProcess):  # A session has just ended, and its time is now the server's.
                return sum(server.cpu_times()[:4]) + sum(sum(one.cpu_times()[:2]) for one in server.children())
            assert server.is_running()

    def promote(self):
        self._run("pg_ctl", "promote", "--wait")

    @contextmanager
    def pooled(self, url, sessions):
        """Gives the URL of the same database through a PgBouncer in transaction mode."""
        port, settings = free_port(), self._folder / "pgbouncer.ini"
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port} user=bramka\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            f"pool_mode = transaction\ndefault_pool_size = {sessions}\nserver_round_robin = 1\n"
        )
        with subprocess.Popen([find_pgbouncer(), "--quiet", settings], user=self._user) as pooler:
            try:
                while not _listens(port):
                    assert pooler.poll() is None, "PgBouncer did not start."
                    time.sleep(0.02)
                yield url.replace(f":{self.port}/", f":{port}/")
            finally:
                pooler.kill()

    def new_database(self, options=""):
        name = f"db_{uuid.uuid4().hex[:12]}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def url(self, database):
        return f"postgresql://bramka@127.0.0.1:{self.port}/{database}"

    def _run(self, program, *arguments, check=True):
        command = [self._bin / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._folder, check=check, stdout=subprocess.DEVNULL)


def _listens(port):
    with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
        return True
