"""Bramka as it is built for a user."""

import shutil
import sys

import pytest

from tests.packaging.building import SOURCES, run
from tests.processes import ROOT


@pytest.fixture(scope="session")
def uv():
    found = shutil.which(ROOT / ".uv/bin/uv") or shutil.which("uv")
    if not (found and shutil.which("git")):
        pytest.skip("This needs git and uv. `make install` puts uv in .uv/.")
    return found


@pytest.fixture(scope="session")
def repository(uv, tmp_path_factory):
    """The checkout as it is now, committed or not, in a repository of its own."""
    copy = tmp_path_factory.mktemp("repository")
    for folder in SOURCES:
        shutil.copytree(ROOT / folder, copy / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for file in filter(lambda path: path.is_file() and path.name != ".git", ROOT.iterdir()):
        shutil.copy(file, copy)
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    run("git", *author, "commit", "-m", "Copy", cwd=copy)
    return copy


@pytest.fixture(scope="session")
def built(uv, repository, tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    out = tmp_path_factory.mktemp("dist")
    run(uv, "build", "--python", sys.executable, "--out-dir", out, repository)
    return next(out.glob("*.tar.gz")), next(out.glob("*.whl"))
