import subprocess
import sys

CACHING = """
import asyncio, collections, weakref
from bramka.workers import heap

class Run:
    def __init__(self):
        self.parts = [[self] for _ in range(250)]

async def main():
    tending = asyncio.create_task(heap.tend())
    await asyncio.sleep(0)
    cache, alive, most = collections.deque(maxlen=500), weakref.WeakSet(), 0
    for _ in range(10_000):
        cache.append(Run())
        alive.add(cache[-1])
        most = max(most, len(alive))
    print(most)

asyncio.run(main())
"""


def test_runs_that_have_left_the_cache_do_not_pile_up():
    assert 500 <= int(subprocess.check_output([sys.executable, "-c", CACHING])) < 2_000
