"""Builds the manual as a site, with Zensical. `make docs` runs this, and the site is then in build/site.

Pages link to files outside docs/, such as the README and the examples. Those are copied into the site and the links are
rewritten, so that the same Markdown works in the repository and in the site.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
_LINK = re.compile(r"(?<=\]\()(?!\w+:|#)([^)#\s]+)")


def build(folder: Path) -> int:
    """Write the site to `folder`/site. Gives the exit code, which is not 0 if a link is broken."""
    shutil.rmtree(folder / "docs", ignore_errors=True)
    shutil.copytree(DOCS, folder / "docs")
    shutil.copy(ROOT / "mkdocs.yml", folder)
    unread = list(DOCS.rglob("*.md"))
    seen = set(unread)
    while unread:
        path = unread.pop()
        text = path.read_text(encoding="utf-8")
        if path.suffix == ".md":
            linked = {(path.parent / link).resolve() for link in _LINK.findall(text)} - seen
            unread += [target for target in linked if target.is_file() and not target.is_relative_to(DOCS)]
            seen |= linked
        copy = folder / "docs" / _address(path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(_relinked(text, path) if path.suffix == ".md" else _listing(text, path), encoding="utf-8")
    return subprocess.call([sys.executable, "-m", "zensical", "build", "--clean", "--strict"], cwd=folder)


def _address(path: Path) -> str:
    """Where a file of the repository is in the site."""
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    name = path.relative_to(ROOT).as_posix().removesuffix(".md")
    return f"repository/{'overview' if name == 'README' else name}.md"


def _relinked(markdown: str, page: Path) -> str:
    folder = os.path.dirname(_address(page)) or "."
    return _LINK.sub(lambda link: os.path.relpath(_address((page.parent / link[1]).resolve()), folder), markdown)


def _listing(text: str, path: Path) -> str:
    unsearched = "---\nsearch:\n  exclude: true\n---"
    return f"{unsearched}\n\n# {path.relative_to(ROOT)}\n\n`````{path.suffix[1:] or 'text'}\n{text}`````\n"


if __name__ == "__main__":
    sys.exit(build(ROOT / "build"))
