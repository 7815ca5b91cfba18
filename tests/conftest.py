import gc
import os
import signal
from contextlib import AsyncExitStack

import pytest

from bramka.store import Store
from bramka.testing import Harness
from bramka.workers.devserver import SETTINGS, dev_server
from tests.processes import Deployment

# A shell ignores SIGINT in a background job, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

os.environ.setdefault("GOGC", "400")  # Temporal's server spends a fifth of its time on garbage otherwise.
# Each test has a task queue of its own, and the server would keep eight of them going.
ONE_PARTITION = ["matching.numTaskqueueReadPartitions=1", "matching.numTaskqueueWritePartitions=1"]

pytest_plugins = ["tests.selection"]


def pytest_collection():
    gc.disable()


def pytest_collection_finish():
    """What has been imported stays for good, so no collection of garbage need walk it."""
    gc.freeze()
    gc.enable()


@pytest.fixture(scope="session")
async def temporal():
    """A client of a real Temporal server, shared by all tests in this process."""
    async with dev_server(settings=[*SETTINGS, *ONE_PARTITION]) as server:
        yield server.client


@pytest.fixture(scope="session")
def postgres():
    from tests.servers.postgres import HOW_TO_GET_IT, PostgresServer, find_postgres

    if not find_postgres():
        pytest.skip(HOW_TO_GET_IT)
    with PostgresServer() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request, tmp_path):
    """An empty store of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/store.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
async def harness(temporal):
    """`await harness(agent, ...)` serves agents from a worker in this process until the test ends."""
    async with AsyncExitStack() as stack:
        yield lambda *agents, **options: stack.enter_async_context(Harness(*agents, temporal=temporal, **options))


@pytest.fixture
async def deployment(temporal, tmp_path):
    """For real worker processes and the real command line."""
    async with Deployment(temporal, tmp_path) as deployment:
        yield deployment


@pytest.fixture
async def store(store_url):
    async with await Store.open(store_url, migrate=True) as store:
        yield store
