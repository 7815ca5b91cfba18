"""Sparing a new virtual environment the compiling of libraries that this one has compiled."""

import shutil
import sysconfig
from contextlib import suppress
from pathlib import Path


def lend_bytecode(venv):
    """Python compiles a file again if its size or time differs, so another version of a library is not affected."""
    ours = Path(sysconfig.get_path("purelib"))
    theirs = Path(sysconfig.get_path("purelib", vars={"base": str(venv)}))
    for package in filter(lambda folder: (theirs / folder.name).is_dir(), ours.iterdir()):
        for cache in package.rglob("__pycache__"):
            if (copy := theirs / cache.relative_to(ours)).parent.is_dir() and not copy.exists():
                with suppress(shutil.Error):  # Another process is writing there.
                    shutil.copytree(cache, copy)
