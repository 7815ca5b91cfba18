"""How the process of `bramka worker` collects garbage, and gives freed memory back to the system."""

import asyncio
import ctypes
import gc
import platform

_GARBAGE_THRESHOLD = 20_000
"""New objects between two collections. A step makes thousands that need none, and Python's default is as low as 700."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGE_BYTES = 1_000_000
_TRIM_SECONDS = 10


async def tend() -> None:
    """Start this once the worker is up, and cancel it as the worker stops."""
    gc.freeze()  # Or each full collection would stop every run while it walks the imported modules again.
    gc.set_threshold(_GARBAGE_THRESHOLD)
    if platform.libc_ver()[0] != "glibc":
        return
    # Left to itself, glibc keeps for each thread twice the largest block that the process has ever freed.
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
    libc.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BYTES)
    while True:
        await asyncio.sleep(_TRIM_SECONDS)
        await asyncio.to_thread(libc.malloc_trim, 0)
