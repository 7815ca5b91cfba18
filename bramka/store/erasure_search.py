"""Finding the runs that an erasure is about, a page at a time."""

import unicodedata
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from bramka.core.base.ids import keyed
from bramka.core.base.runs import Run
from bramka.core.records.memory import key_in
from bramka.store import continuations, runs, trees
from bramka.store.database import Tx
from bramka.store.store import Store

_PAGE = 200


class Match(NamedTuple):
    """How a run compares with the `name=value` pairs that were asked for."""

    run: Run
    exact: bool
    spelt: tuple[str, ...] = ()
    """If it would match but for letter case, spaces or Unicode form: its own spelling of the pairs that differ."""
    doubtful: bool = False
    """Its memories match in part, and the first release erased its context without a trace."""


def keep_context(tx: Tx, run: Run) -> None:
    """Let `under` find a run once its context and its memories are gone."""
    remembered = [key for (key,) in tx.rows("SELECT DISTINCT key FROM memories WHERE run = ?", run.id)]
    for pair in {*_pairs(run), *remembered}:
        sql = "INSERT INTO bramka_erased_contexts (run, id) VALUES (?, ?) ON CONFLICT DO NOTHING"
        tx.execute(sql, run.id, _hashed(tx, run.id, pair))


async def under(store: Store, pairs: Collection[str]) -> AsyncIterator[Match]:
    """The runs whose context has or had every `name=value`, and those that come near."""
    after: str | None = ""
    while after is not None:
        matches, after = await store.read(_matches, pairs, after)
        for match in matches:
            yield match


def with_followers(tx: Tx, named: Iterable[Run]) -> list[Run]:
    """These runs, their whole trees, and all that hold a copy of their content. Sub-agents' runs come first."""
    found = {run.id: run for run in named}
    unsearched = list(found)
    while unsearched:
        run = found[unsearched.pop()]
        for key in (*continuations.of_run(tx, run.id), *([run.root] if run.lineage else trees.below(tx, run.id))):
            if key not in found:
                found[key] = runs.require(tx, key)
                unsearched.append(key)
    return sorted(found.values(), key=lambda run: not run.lineage)


def tree_of(tx: Tx, run: Run) -> list[Run]:
    """The runs of its whole tree, of which the root comes last."""
    return [runs.require(tx, key) if key != run.id else run for key in (*trees.below(tx, run.root), run.root)]


async def ended_before(
    store: Store, moment: datetime, agent: str | None, *, memories: bool, evidence: bool
) -> AsyncIterator[Run]:
    """The runs with something left to erase. `memories` and `evidence` say whether those count.

    A run takes its sub-agents' runs with it, which come first.
    """
    finished = (
        "SELECT 1 FROM bramka_erasures AS e JOIN chains USING (run) WHERE run = runs.id AND e.length = chains.length"
        f" AND histories_deleted = 1{' AND evidence_kept = 0' * evidence}"
    )
    left = f"NOT EXISTS ({finished}){' OR EXISTS (SELECT 1 FROM memories WHERE run = runs.id)' * memories}"
    is_old = "{0}.ended_at < ? AND {0}.agent = coalesce(?, {0}.agent)".format
    has_root = (
        "EXISTS (SELECT 1 FROM bramka_delegations AS d JOIN runs AS root ON root.id = d.root WHERE d.run = runs.id"
    )
    for chosen, values in [
        (f"{has_root} AND ({is_old('runs')} OR {is_old('root')}))", (moment, agent) * 2),
        (f"{is_old('runs')} AND NOT {has_root})", (moment, agent)),
    ]:
        where, after = f"{chosen} AND ({left}) AND id > ? ORDER BY id LIMIT {_PAGE}", ""
        while page := await store.read(runs.rows, where, *values, after):
            for row in page:
                yield row.run
            after = page[-1].run.id


def going_since(tx: Tx, moment: datetime, agent: str | None) -> int:
    """How many runs started before `moment` and have not ended."""
    sql = "SELECT count(*) FROM runs WHERE status = 'running' AND started_at < ? AND agent = coalesce(?, agent)"
    return int(tx.value(sql, moment, agent))


def _matches(tx: Tx, pairs: Collection[str], after: str) -> tuple[list[Match], str | None]:
    """The matches in one page of runs, and where the next page starts, if there is one."""
    if not (page := [row.run for row in runs.rows(tx, f"id > ? ORDER BY id LIMIT {_PAGE}", after)]):
        return [], None

    def by_run(column: str, table: str) -> defaultdict[str, set[str]]:
        found = defaultdict(set)
        sql = f"SELECT DISTINCT run, {column} FROM {table} WHERE run > ? AND run <= ?"
        for run, value in tx.rows(sql, after, page[-1].id):
            found[run].add(value)
        return found

    hashes, remembered = by_run("id", "bramka_erased_contexts"), by_run("key", "memories")
    matches = []
    for run in page:
        known = {*_pairs(run), *remembered[run.id]}
        missing = [pair for pair in pairs if pair not in known]
        if hashes[run.id]:
            missing = [pair for pair in missing if _hashed(tx, run.id, pair) not in hashes[run.id]]
        spellings = {_loose(pair): pair for pair in known}
        if all(_loose(pair) in spellings for pair in missing):
            matches.append(Match(run, not missing, tuple(spellings[_loose(pair)] for pair in missing)))
        elif not run.context and not remembered[run.id].isdisjoint(pairs) and len(hashes[run.id]) <= len(known):
            matches.append(Match(run, exact=False, doubtful=True))
    return matches, page[-1].id


def _pairs(run: Run) -> Iterable[str]:
    return filter(None, (key_in(run.context, name) for name in run.context))


def _hashed(tx: Tx, run: str, pair: str) -> str:
    """With the run in it, the hashes do not show which runs were one person's."""
    return keyed(tx.key, "erased context", run, pair)


def _loose(pair: str) -> str:
    folded = unicodedata.normalize("NFKC", pair).casefold()
    return "".join(c for c in folded if not c.isspace() and unicodedata.category(c) != "Cf")
