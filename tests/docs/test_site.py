"""The reference is what the code generates, and the site builds with search and with no broken link."""

import json
from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit

import pytest

from bramka.core.base.runs import Status
from bramka.core.records.audit import Event
from bramka.workers.settings import Setting
from scripts import reference, site
from scripts.reference import formats
from scripts.reference.docstrings import described
from tests.docs.pages import GENERATED, name_of
from tests.packaging import surface
from tests.processes import ROOT


def test_the_reference_is_up_to_date():
    written, generated = {page.name: page.read_text(encoding="utf-8") for page in GENERATED}, reference.pages()
    stale = [name for name in {*written, *generated} if written.get(name) != generated.get(name)]
    assert stale == [], "Run `make reference`, and commit what changes."


@pytest.mark.parametrize("kind", [Event, Status, Setting, formats.wire.Outcome, formats.wire.ReceiptStatus])
def test_each_value_in_the_reference_has_its_meaning(kind):
    assert [member.name for member in kind if member.name not in described(kind)] == []


def test_the_wire_page_describes_each_field_of_each_public_message():
    shown = [*(model for _, *pair in formats.ENTRY_POINTS for model in pair if model), *formats.PARTS]
    assert set(surface.WIRE) <= {model.__name__ for model in shown}
    assert [(model, name) for model in shown for name in model.model_fields if name not in described(model)] == []


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.ids, self.links, self.loads = set(), set(), set()
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        found = dict(attributes)
        self.ids.add(found.get("id"))
        if url := found.get("href") or found.get("src"):
            (self.links if tag == "a" else self.loads).add(urlsplit(url))


def test_the_site_builds_with_search_and_every_link_in_it_leads_somewhere(tmp_path):
    assert site.build(tmp_path) == 0

    pages = {path: Page(path) for path in (tmp_path / "site").rglob("*.html") if path.name != "404.html"}
    broken = [url.geturl() for page in pages.values() for url in page.loads if url.netloc]
    for path, page in pages.items():
        for url in (url for url in page.links | page.loads if not url.scheme):
            target = (path.parent / unquote(url.path)).resolve() if url.path else path
            target = target / "index.html" if target.is_dir() else target
            if not target.is_file() or (url.fragment and url.fragment not in pages[target].ids):
                broken.append(f"{path.name}: {url.geturl()}")
    assert broken == []
    listed = (ROOT / "mkdocs.yml").read_text()
    assert [page.name for page in site.DOCS.rglob("*.md") if f" {name_of(page)}\n" not in listed] == []

    searched = {entry["location"] for entry in json.loads((tmp_path / "site/search.json").read_text())["items"]}
    assert {"tutorial.html", "guides/runbook.html#a-key-has-leaked", "reference/bramka.html#allowance"} <= searched
