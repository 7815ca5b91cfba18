"""The manual's pages, and their Python as modules that say which of their functions have not run."""

import ast
import sys
import types
from functools import cache

from markdown_it import MarkdownIt

from tests.processes import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
GENERATED = [page for page in PAGES if page.parent.name == "reference"]


def name_of(page):
    return str(page.relative_to(ROOT)).removeprefix("docs/")


@cache
def parsed(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def tokens(page):
    for token in parsed(page):
        yield token
        yield from token.children or ()


def fences(page, *languages):
    return [t for t in tokens(page) if t.type == "fence" and t.info.partition(" ")[0] in languages]


class _Watch(ast.NodeTransformer):
    """Has each function and lambda take its own place out of `unrun` as it starts."""

    def __init__(self, unrun):
        self.unrun = unrun

    def report(self, node):
        self.generic_visit(node)
        self.unrun.add(place := f"{getattr(node, 'name', 'lambda')}, line {node.lineno}, column {node.col_offset}")
        return ast.Call(ast.Name("__ran__", ast.Load()), [ast.Constant(place)], [])

    def visit_FunctionDef(self, node):
        node.body.insert(int(ast.get_docstring(node) is not None), ast.Expr(self.report(node)))
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Lambda(self, node):
        node.body = ast.BoolOp(ast.Or(), [self.report(node), node.body])
        return node


def load(page, fence, unrun, monkeypatch):
    """Run one block by itself. A traceback has the page's own line numbers."""
    tree = _Watch(unrun).visit(ast.parse("\n" * (fence.map[0] + 1) + fence.content))
    module = types.ModuleType(f"block_{fence.map[0]}")
    module.__ran__ = unrun.discard
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(compile(ast.fix_missing_locations(tree), page, "exec"), vars(module))
    return module
