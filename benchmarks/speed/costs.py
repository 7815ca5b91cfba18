"""What one run costs in Temporal actions, history and store, for sizing."""

import sqlite3
from contextlib import closing

from temporalio.api.enums.v1 import EventType

from benchmarks.speed import report
from benchmarks.speed.contenders import Bramka, at_once
from benchmarks.speed.decisions import approve
from bramka.activities.search_attributes import register

SIZE = 2_000
ACTIONS = {
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED,
    EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED,
    EventType.EVENT_TYPE_TIMER_STARTED,
    EventType.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED,
    EventType.EVENT_TYPE_UPSERT_WORKFLOW_SEARCH_ATTRIBUTES,
}
"""What Temporal Cloud bills, beside local activities, and heartbeats, retries and queries, which leave no event."""


def store_bytes(bramka):
    with closing(sqlite3.connect(bramka.folder / "store.db")) as store:
        return store.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0]


async def measure(options):
    async def paid(pages):
        run, approval = await bramka.park(pages, SIZE)
        await approve(bramka, run, approval)
        return run.id

    shapes = {
        "An answer, with no call": lambda: bramka.run(0, SIZE),
        "10 reads of 2 KB, and an answer": lambda: bramka.run(10, SIZE),
        "The same, with one approved payment": lambda: paid(10),
        "100 reads of 2 KB, and an answer": lambda: bramka.run(options.scaled(100), SIZE),
    }
    count, rows = options.scaled(20), []
    async with Bramka() as bramka:
        await register(bramka.temporal)
        for title, shape in shapes.items():
            before = store_bytes(bramka)
            events = await bramka.history((await at_once(1, count, shape))[-1])
            sizes = sum(event.ByteSize() for event in events), (store_bytes(bramka) - before) / count
            actions = sum(event.event_type in ACTIONS for event in events)
            actions += sum(e.marker_recorded_event_attributes.marker_name == "core_local_activity" for e in events)
            rows.append([title, actions, len(events), *(report.number(size / 1000) for size in sizes)])
    report.table(["One run", "Actions", "Events", "History, KB", "Store, KB"], rows)
