"""The temporary folders that hold a run's files while its code runs. None outlasts a worker that is killed."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "bramka-sandbox-"
_UNLOCKED_SECONDS = 5
"""A folder that is younger may be one whose maker is about to lock it."""


@contextmanager
def private_folder() -> Iterator[Path]:
    """It is locked for as long as its process uses it."""
    with tempfile.TemporaryDirectory(prefix=_PREFIX) as folder, _locked(Path(folder)):
        yield Path(folder)


def sweep() -> None:
    """Remove this user's folders that no process holds."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # It is in use, or another worker has removed it.
            found = folder.lstat()
            if found.st_uid == os.getuid() and time.time() - found.st_mtime > _UNLOCKED_SECONDS:
                with _locked(folder):
                    shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
