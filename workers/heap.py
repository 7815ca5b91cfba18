"""How the process of `bramka worker` collects garbage, and gives freed memory back to the system."""

import asyncio
import ctypes
import gc
import platform

_GARBAGE_THRESHOLDS = 20_000, 4, 0
"""A step makes thousands of objects that need no collection, so the first is far above Python's 700.

The others are lower to make up for it. Only a full collection frees a run that waited and then left the cache.
"""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGE_BYTES = 1_000_000
_TRIM_SECONDS = 10


async def tend() -> None:
    """Start this once the worker is up, and cancel it as the worker stops."""
    gc.freeze()  # Or each full collection would stop every run while it walks the imported modules again.
    gc.set_threshold(*_GARBAGE_THRESHOLDS)
    if platform.libc_ver()[0] != "glibc":
        return
    # Left to itself, glibc keeps for each thread twice the largest block that the process has ever freed.
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
    libc.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BYTES)
    while True:
        await asyncio.sleep(_TRIM_SECONDS)
        await asyncio.to_thread(libc.malloc_trim, 0)
