"""Commands that erase the content of runs, from the store and from Temporal."""

from __future__ import annotations

from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from bramka.core.base.errors import InvalidInput, NotFound, SetupError
from bramka.workers.cli import shell
from bramka.workers.cli.records import OfAgent, memory_key, moment

if TYPE_CHECKING:
    from bramka.core.base.runs import Run
    from bramka.store import Store
    from bramka.store.erased_histories import Workflows
    from bramka.workers.histories import Histories

commands = typer.Typer()

_BATCH = 50
"""Runs whose histories are looked for together."""
_NAMED = 10
"""The most tenants, spellings or reasons that a message lists."""


def _past_moment(text: str) -> datetime:
    if (cutoff := moment(text, bare_m=False)) > datetime.now(UTC):
        raise typer.BadParameter(f"{text!r} is in the future, so every run that has ended would be erased.")
    return cutoff


Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]
KeepEvidence = Annotated[
    bool, typer.Option("--keep-evidence", help="Leave what approvers saw and said, and the results of those calls.")
]


@commands.command(rich_help_panel=shell.RECORDS)
def prune(
    older_than: Annotated[
        datetime,
        typer.Option(parser=_past_moment, metavar="WHEN", help="Runs that ended before this age (90 days) or time."),
    ],
    agent: OfAgent = None,
    tenants: shell.OfTenants = None,
    delete_memories: Annotated[
        bool, typer.Option("--delete-memories", help="Delete the long-term memories that these runs saved, too.")
    ] = False,
    keep_memories: Annotated[bool, typer.Option("--keep-memories", help="Leave them. This is the default.")] = False,
    keep_evidence: KeepEvidence = False,
    by: shell.By = None,
    comment: shell.Comment = "",
    yes: Yes = False,
) -> None:
    """Erase the content of old runs. The audit chain stays.

    It removes what `bramka erase` does, but leaves saved skills. A newer run that continues an old one keeps its copy
    of the conversation until it is that old itself, and a run takes its sub-agents' runs with it. If a history in
    Temporal cannot be deleted, it says so, exits with 0 and tries again the next time.
    """
    from bramka.store import erasure_search

    if delete_memories and keep_memories:
        raise typer.BadParameter("it contradicts --keep-memories.", param_hint="--delete-memories")
    # A skill that a person approved is part of the agent, and does not age with the run that wrote it.
    spared = ("saved_skills",) if delete_memories else ("saved_skills", "memories")
    job = _Job(shell.who(by), comment, keep_evidence, spared)
    shell.check_name(agent)
    viewer = shell.viewer(tenants)

    async def chosen(store: Store) -> AsyncIterator[Run]:
        old = erasure_search.ended_before(
            store, older_than, agent, memories=delete_memories, evidence=not keep_evidence
        )
        async for run in old:
            if viewer.covers(run.tenant):
                yield run

    total = shell.with_store(lambda store: _by_tenant(chosen(store))).total()
    if not yes:
        memories = ", and the memories that they saved" if delete_memories else ""
        confirm(f"Erase the content of {_some(total, 'run')} that ended before {shell.plain(older_than)}{memories}?")

    async def work(store: Store) -> None:
        await job.erase(store, chosen(store), total)
        if not tenants and (going := await store.read(erasure_search.going_since, older_than, agent)):
            shell.say(f"Skipped {_some(going, 'run')} as old as these and still going.", stderr=True)

    shell.with_store(work)
    if job.histories_left:
        shell.say("Temporal removes them when its retention ends, unless the next prune does.", stderr=True)


@commands.command(rich_help_panel=shell.RECORDS)
def erase(
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="RUN", help="Workflow ids or runs' keys.", show_default=False)
    ] = None,
    pairs: Annotated[
        list[str] | None,
        typer.Option(
            "--under",
            parser=memory_key,
            metavar="NAME=VALUE",
            help="The runs whose context has this value, and their memories. If repeated, all must match.",
        ),
    ] = None,
    tenants: shell.OfTenants = None,
    no_tenant: Annotated[bool, typer.Option("--no-tenant", help="The runs that have no tenant.")] = False,
    all_tenants: Annotated[bool, typer.Option("--all-tenants", help="The runs of every tenant.")] = False,
    keep_evidence: KeepEvidence = False,
    by: shell.By = None,
    comment: shell.Comment = "",
    yes: Yes = False,
) -> None:
    """Erase the content of runs, or of one customer.

    A run takes with it those that continue it, since they hold a copy of its conversation, and its whole tree of
    sub-agents.

    It exits with 0 once all that matched is erased, by this command or an earlier one. It exits with 1 if nothing has
    ever matched, a run was skipped or a history is left, and running it again finishes the rest. It skips a run that is
    still going, or whose unanswered call may yet finish. If the runs of several tenants match, you must choose among
    them. A value that differs only in letter case, spaces or Unicode form is named and left alone.

    It deletes the run's histories in Temporal, which needs the right to list and delete workflows and can take a
    minute. In SQLite it then rewrites the file, which needs free disk of up to twice its size and makes workers wait,
    so erase many runs with one command.

    An erased run cannot go on. Its unknown call still bars an identical one and can still be resolved, but without its
    arguments or its `reconcile` function. A later erasure without `--keep-evidence` removes that evidence too.

    A broken audit chain stays broken. A sound chain of release 0.1.0 is linked afresh, and `old_head` in its
    `run.erased` record is the last hash that it had. A run that 0.1.0 erased still has its evidence, which you can
    remove by its id or with `bramka prune`.
    """
    if bool(runs) == bool(pairs):
        raise typer.BadParameter("give either runs, or --under NAME=VALUE.")
    if all_tenants and (tenants or no_tenant):
        raise typer.BadParameter("it goes with neither --tenant nor --no-tenant.", param_hint="--all-tenants")
    job = _Job(shell.who(by), comment, keep_evidence, forget_skipped=bool(pairs))
    choice = _Choice(runs or [], pairs or [], [*(shell.viewer(tenants).tenants or ()), *[None] * no_tenant])

    # All are looked up first, so that a slip stops the command before it has erased anything.
    found = shell.with_store(lambda store: _by_tenant(choice.runs(store)))
    choice.report_near_misses()
    if not found:
        raise NotFound(f"No run has or had {choice}, so nothing was erased.")
    if len(found) > 1 and not (all_tenants or choice.tenants):
        whose = ", ".join(f"{_tenant(name)} ({_some(count, 'run')})" for name, count in found.most_common(_NAMED))
        options = "--tenant NAME or --no-tenant" if None in found else "--tenant NAME"
        raise InvalidInput(
            f"This matches the runs of several tenants, so nothing was erased: {whose}."
            f" Choose with {options}, or give --all-tenants."
        )
    if not yes:
        confirm(f"Erase the content of {_some(found.total(), 'run')}, with the memories and Temporal's histories?")
    shell.with_store(lambda store: job.erase(store, choice.runs(store, found), found.total()))
    if unfinished := job.skipped + job.histories_left:
        raise InvalidInput(f"Not finished: {_some(unfinished, 'run')}. Run this command again when the cause is gone.")


def confirm(question: str) -> None:
    """Abort unless the answer is yes."""
    typer.confirm(f"{shell.plain(question, keep='')} This cannot be undone.", abort=True, err=True)


@dataclass
class _Choice:
    """The runs that `bramka erase` was asked for."""

    names: list[str]
    pairs: list[str]
    tenants: list[str | None]
    """Empty for any."""
    _spellings: Counter[tuple[str, ...]] = field(default_factory=Counter)
    _doubtful: int = 0

    def __str__(self) -> str:
        return " and ".join(map(repr, self.pairs)) + self._among()

    async def runs(self, store: Store, tenants: Collection[str | None] = ()) -> AsyncIterator[Run]:
        """`tenants` keeps a second search to those whose runs the first one found."""
        from bramka.store import erasure_search, listing, runs

        def counts(run: Run) -> bool:
            return run.tenant in (tenants or self.tenants or [run.tenant])

        named: dict[str, Run] = {}
        for name in self.names:
            every = [await store.read(runs.require, key) for key in await store.read(listing.named, name)]
            if not (theirs := {run.id: run for run in every if counts(run)}):
                raise NotFound(f"There is no run {name!r}{self._among()}, so nothing was erased.")
            named |= theirs
        for run in await store.read(erasure_search.with_followers, list(named.values())):
            yield run
        trees: set[str] = set()
        if self.pairs:
            async for match in erasure_search.under(store, self.pairs):
                if not counts(match.run):
                    continue
                if match.exact:
                    if match.run.root in trees:
                        continue
                    whole = await store.read(erasure_search.tree_of, match.run)
                    if len(whole) > 1:  # A lone run cannot match again, so it need not be remembered.
                        trees.add(match.run.root)
                    for run in whole:
                        yield run
                elif match.doubtful:
                    self._doubtful += 1
                else:
                    self._spellings[match.spelt] += 1

    def report_near_misses(self) -> None:
        for spelt, count in self._spellings.most_common(_NAMED):
            # Two forms of one letter look the same.
            alike = any(not pair.isascii() for pair in spelt)
            pairs = " and ".join(f"{pair!r} ({pair!a})" if alike else repr(pair) for pair in spelt)
            shell.say(
                f"Left alone, as it is spelt otherwise: {pairs}, in {_some(count, 'run')}.", "yellow", stderr=True
            )
        if self._doubtful:
            shell.say(
                f"Left alone: the memories of {_some(self._doubtful, 'run')}, whose context is no longer known."
                " They match in part. See `bramka memory list --under`.",
                "yellow",
                stderr=True,
            )

    def _among(self) -> str:
        return f" with {' or '.join(map(_tenant, self.tenants))}" if self.tenants else ""


@dataclass
class _Job:
    """One command's erasures, and what came of them. Each run is a transaction of its own."""

    by: str
    comment: str
    keep_evidence: bool
    spared: Collection[str] = ()
    forget_skipped: bool = False
    """Whether a run that cannot be erased yet loses its memories all the same."""
    skipped: int = 0
    histories_left: int = 0
    _counts: Counter[str] = field(default_factory=Counter)
    _reasons: dict[str, None] = field(default_factory=dict)
    _histories: Histories | None = None
    _temporal_failed: bool = False

    async def erase(self, store: Store, chosen: AsyncIterator[Run], total: int) -> None:
        from bramka.store import erasure

        with shell.progress("Erasing", total) as advance:
            await self._erase_each(store, chosen, advance)
        with shell.progress("Clearing the store's files"):
            await erasure.scrub(store)
        self._report()

    async def _erase_each(self, store: Store, chosen: AsyncIterator[Run], advance: Callable[[int], None]) -> None:
        from bramka.store import erased_histories, erasure

        batch: list[Workflows] = []
        async for run in chosen:
            done = await store.write_durably(
                erasure.erase, run.id, self.by, self.comment, self.spared, keep_evidence=self.keep_evidence
            )
            self._counts["memories"] += done.memories
            if done.skipped:
                self.skipped += 1
                shell.say(f"Skipped {done.workflow_id}: {done.skipped}.", "yellow", stderr=True)
                if self.forget_skipped:
                    self._counts["memories"] += await store.write_durably(erasure.forget, run.id, self.by, self.comment)
            else:
                self._counts["erased" if done.changed else "erased before"] += 1
                batch += filter(None, [await store.read(erased_histories.left, run.id)])
            if len(batch) >= _BATCH:
                await self._delete_histories(store, batch)
                batch = []
            advance(1)
        if batch:
            await self._delete_histories(store, batch)

    async def _delete_histories(self, store: Store, batch: list[Workflows]) -> None:
        from bramka.client import connection
        from bramka.store import erased_histories
        from bramka.workers.histories import Histories

        reasons = []
        try:
            if not self._temporal_failed:
                connection.forward_logs("ERROR")
                self._histories = self._histories or await Histories.connect(store)
                reasons = await self._histories.delete(batch)
        except SetupError as error:
            reasons, self._temporal_failed = [str(error)], True
        self._reasons = dict.fromkeys([*self._reasons, *reasons][:_NAMED])
        self.histories_left += sum([bool(await store.read(erased_histories.left, one.run.id)) for one in batch])

    def _report(self) -> None:
        counts = self._counts
        shell.say(f"Erased {_some(counts['erased'], 'run')} and {_some(counts['memories'], 'memory', 'memories')}.")
        if counts["erased before"]:
            shell.say(f"Erased before: {_some(counts['erased before'], 'run')}.")
        if self._histories and self._histories.deleted:
            shell.say(f"Deleted {_some(self._histories.deleted, 'history', 'histories')} from Temporal.")
        if self.histories_left:
            left = f"Temporal's histories of {_some(self.histories_left, 'run')} were not deleted."
            shell.say(" ".join([left, *self._reasons]), "yellow", stderr=True)


async def _by_tenant(runs: AsyncIterator[Run]) -> Counter[str | None]:
    found: Counter[str | None] = Counter()
    with shell.progress("Looking for runs"):
        async for run in runs:
            found[run.tenant] += 1
    return found


def _tenant(name: str | None) -> str:
    return "no tenant" if name is None else f"tenant {name!r}"


def _some(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"
