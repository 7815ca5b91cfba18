"""All that a run has been given, in which the sources of its calls' values are looked for."""

from datetime import datetime
from operator import itemgetter
from typing import NamedTuple

from cachetools import LRUCache

from bramka.core.base.runs import Run
from bramka.core.conversation import sources
from bramka.store import Store, runs, transcripts, trees

_BYTES = 16_000_000


class _Read(NamedTuple):
    head: str = ""
    passages: tuple[tuple[datetime, sources.Passage], ...] = ()
    size: int = 1


class Passages:
    """Keeps what it has read, so that a call late in a long chat reads only the entries since the last one."""

    def __init__(self) -> None:
        self._known: LRUCache[str, _Read] = LRUCache(_BYTES, lambda read: min(read.size, _BYTES))

    async def up_to(self, store: Store, run: Run, head: str) -> list[sources.Passage]:
        return sources.passages(run.context, ()) + [passage for _, passage in await self._read(store, run.id, head)]

    async def of_tree(self, store: Store, run: Run, head: str, latest: list[sources.Passage]) -> list[sources.Passage]:
        """What any run of the tree was given, in order of time, and then the `latest` of this run.

        A task and a sub-agent's answer are left out. They are a model's words, which must not pass for a source.
        """
        root, members = await store.read(lambda tx: (runs.latest(tx, run.root), trees.members(tx, run.root)))
        heads = {root.run.id: root.head} | {member.run: member.head for member in members} | {run.id: head}
        relayed = {(member.parent, f"result:{member.tool}") for member in members}
        relayed |= {(member.run, sources.MESSAGE) for member in members}
        if root.run.continues:  # Its conversation begins with a copy, which may hold the answers of another tree.
            tools = (await store.read(runs.manifest, root.run.manifest)).tools
            relayed |= {(root.run.id, f"result:{name}") for name, spec in tools.items() if spec.agent}
        found = [
            (at, passage)
            for one, its_head in heads.items()
            for at, passage in await self._read(store, one, its_head)
            if (one, passage[0]) not in relayed
        ]
        return [
            *sources.passages(root.run.context | run.context, ()),
            *(passage for _, passage in sorted(found, key=itemgetter(0))),
            *(passage for passage in latest if (run.id, passage[0]) not in relayed),
        ]

    async def _read(self, store: Store, run: str, head: str) -> tuple[tuple[datetime, sources.Passage], ...]:
        known = self._known.get(run) or _Read()
        if known.head == head:
            return known.passages
        entries = await store.read(transcripts.after, run, known.head, head) if known.head else None
        if entries is None:
            known, entries = _Read(), await store.read(transcripts.branch, run, head)
        more = tuple((entry.at, passage) for entry in entries for passage in sources.in_messages(entry.messages))
        size = known.size + sum(len(text) + 200 for _, (_, text) in more)
        self._known[run] = _Read(head, found := known.passages + more, size)
        return found
