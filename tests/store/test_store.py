"""One suite for both databases."""

import asyncio
import json
import re
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from bramka import Approval, Risk
from bramka.core.base import ids
from bramka.core.base.errors import NotFound, StoreError
from bramka.core.base.messages import UserMessage
from bramka.core.base.steps import Proposal
from bramka.core.conversation.transcript import Counters, Entry
from bramka.core.gate.ledger import Attempt
from bramka.core.records.chain import record_hash
from bramka.store import Store, admissions, approvals, audit, calls, decisions, ledger, runs, secrets, transcripts
from bramka.store.decisions import Signal
from tests import samples
from tests.processes import ROOT, free_port
from tests.samples import begin_run, proposed_call

NOW = datetime.now(UTC)
AWKWARD = "'; DROP TABLE runs; -- %s ? \0 ż 😀"


@pytest.fixture
async def stores(store_url):
    """Four stores that opened one empty database at the same moment, as workers do."""
    async with AsyncExitStack() as stack:
        opened = await asyncio.gather(*(Store.open(store_url, migrate=True) for _ in range(4)))
        yield [await stack.enter_async_context(store) for store in opened]


@pytest.fixture
def store(stores):
    return stores[0]


async def admit(store, run, **fields):
    return (await store.write(samples.admit, run, [proposed_call(run, **fields)]))[0]


async def race(stores, claims):
    """Gives how many of the claims won."""

    async def claim(n, run, call):
        attempt = Attempt(id=f"token {n}", policy=samples.policy_of(call, limit=1_000))
        return (await stores[n % 4].write_durably(ledger.claim, run, call.id, attempt, NOW)).attempt_id == attempt.id

    return sum(await asyncio.gather(*(claim(n, *pair) for n, pair in enumerate(claims))))


async def test_workers_that_start_together_share_one_key(stores):
    assert len({store.key for store in stores}) == 1


async def test_only_migrating_creates_a_store(store_url, tmp_path):
    with pytest.raises(StoreError, match=r"There is no store at .* `bramka migrate`"):
        await Store.open(store_url)
    assert not list(tmp_path.iterdir())


async def test_only_migrating_changes_an_older_store(store, store_url):
    def undo(tx):
        for table in ("bramka_admissions", "bramka_call_approvals"):
            tx.execute(f"DROP TABLE {table}")
        tx.execute("DELETE FROM bramka_additions WHERE name = '0001_admissions'")

    await store.write(undo)
    with pytest.raises(StoreError, match=r"older Bramka. Run `bramka migrate`"):
        await Store.open(store_url)
    async with await Store.open(store_url, migrate=True) as migrated:
        assert (migrated.applied, migrated.key) == (("0001_admissions",), store.key)


async def test_a_newer_releases_additions_and_fields_are_kept(store, store_url):
    run = await store.write(begin_run, "run")
    call = await admit(store, run, novelty={"kept": True})
    await store.write(lambda tx: tx.execute("INSERT INTO bramka_additions (name) VALUES ('9999_future')"))
    async with await Store.open(store_url, migrate=True) as older:
        assert await race([older], [(run, call)]) == 1
        assert (await older.read(calls.get, call.id)).model_extra == {"novelty": {"kept": True}}


async def test_a_call_that_needs_a_newer_release_is_read_and_left_to_it(stores, store):
    run = await store.write(begin_run, "run")
    call = await admit(store, run)
    body = {**call.model_dump(mode="json"), "requires": ["future"], "policies": [{"future": 1}]}
    await store.write(lambda tx: tx.execute("UPDATE calls SET body = ?", json.dumps(body)))
    with pytest.raises(StoreError, match=r"needs a newer Bramka \(future\)"):
        await race(stores, [(run, call)])
    assert (await store.read(calls.get, call.id)).state == "proposed"


async def test_a_store_shares_a_database_with_another_programs_tables(postgres):
    url = postgres.new_database()
    with psycopg.connect(url) as other:
        other.execute(
            "CREATE TABLE migrations (id INTEGER); CREATE TABLE runs (id INTEGER); INSERT INTO runs VALUES (7)"
        )
    with pytest.raises(StoreError, match="There is no store"):
        await Store.open(url)
    async with await Store.open(url, migrate=True) as created, await Store.open(url) as store:
        run = await created.write(begin_run, "run")
        assert await store.read(runs.get, "run") == run
    with psycopg.connect(url) as other:
        assert other.execute("SELECT id FROM runs").fetchall() == [(7,)]


def test_all_sql_is_in_the_store_and_every_insert_names_its_columns():
    for folder in ("bramka", "activities", "workflows", "workers"):
        for file in (ROOT / folder).rglob("*.py"):
            in_store = file.is_relative_to(ROOT / "bramka/store")
            forbidden = (
                r"INSERT INTO \S+ VALUES" if in_store else r"\bSELECT |tx\.(rows|value|all|one|execute)\(|runs\.rows"
            )
            assert not re.search(forbidden, file.read_text()), file


async def test_a_store_from_a_newer_version_is_refused(store, store_url):
    await store.write(lambda tx: tx.execute("INSERT INTO migrations (name) VALUES ('9999_future')"))
    with pytest.raises(StoreError, match=r"from a newer Bramka .* Upgrade"):
        await Store.open(store_url, migrate=True)


async def test_one_of_many_contended_claims_wins_and_the_chain_stays_whole(stores, store):
    run = await store.write(begin_run, "run")
    proposed = [await admit(store, run) for _ in range(10)]
    assert await race(stores, [(run, call) for call in proposed for _ in range(8)]) == 10
    records = await store.read(audit.of_run, run.id)
    assert [record.previous for record in records] == ["", *(record.hash for record in records[:-1])]
    bodies = await store.read(lambda tx: tx.rows("SELECT body FROM audit ORDER BY seq"))
    assert [record_hash(json.loads(body)) for (body,) in bodies] == [record.hash for record in records]


async def test_contended_claims_keep_to_the_turns_limit(stores, store):
    run = await store.write(begin_run, "run")
    assert await race(stores, [(run, await admit(store, run, limit=3)) for _ in range(20)]) == 3


async def test_contended_claims_in_different_runs_keep_to_a_business_key(stores, store):
    begun = [await store.write(begin_run, f"run {n}") for n in range(40)]
    claims = [(run, await admit(store, run, once=f"order {n // 8}")) for n, run in enumerate(begun)]
    assert await race(stores, claims) == 5


async def test_a_fenced_call_cannot_be_claimed(stores, store):
    run = await store.write(begin_run, "run")
    call = await admit(store, run)
    await store.write(ledger.abandon, run, None, "the run failed")
    assert await race(stores, [(run, call)]) == 0
    assert (await store.read(calls.get, call.id)).state == "abandoned"


async def test_a_change_and_its_audit_record_commit_together_or_not_at_all(store):
    def fails(tx):
        begin_run(tx, "run")
        raise KeyError

    with pytest.raises(KeyError):
        await store.write(fails)
    assert (await store.read(runs.get, "run"), await store.read(audit.of_run, "run")) == (None, [])


async def test_branches_of_a_transcript_stay_apart_and_keep_their_text(store):
    async def add(parent, text):
        entry = Entry(
            id=ids.entry_id(parent, text), parent=parent, at=NOW, messages=[UserMessage(text=text)], counters=Counters()
        )
        await store.write(transcripts.append, "run", entry, Proposal(entry=entry.id))
        return entry.id

    root = await add("", AWKWARD)
    left, right = await add(root, "left"), await add(await add(root, "right"), "further")
    cached = await store.read(transcripts.load, "run", left)
    loaded = await store.read(transcripts.load, "run", right, cached)
    assert [message.text for message in loaded.messages] == [AWKWARD, "right", "further"]
    with pytest.raises(NotFound):
        await store.read(transcripts.load, "run", "9-missing")


async def test_a_sensitive_value_comes_back_exactly(store):
    await store.write(secrets.remember, "run", [AWKWARD, AWKWARD])
    assert (await store.read(secrets.masker, "run")).secrets == {AWKWARD}


async def test_a_call_can_be_asked_about_twice_and_only_its_latest_approval_counts(stores, store):
    run = await store.write(begin_run, "run")
    call = await admit(store, run, risk=Risk.CRITICAL)
    assert (await store.read(admissions.of_call, call.id)).reason == "its class is critical."
    (first,) = await store.write(decisions.ask, run, [call.id], store.now())
    sent = {"approval_id": first.shown.approval_id, "verdict": "approve", "approver": "lead"}
    assert (
        await store.write(decisions.decide, run, Signal("1", "decide", store.now(), "", sent), lambda _: None)
    ).counted
    second = await store.write(approvals.add, run, call, store.now())
    assert second.shown.approval_id != first.shown.approval_id
    assert await race(stores, [(run, call)]) == 0
    assert (await store.read(admissions.of_call, call.id, "claim")).reason == "it is not approved."


async def test_pending_approvals_page_by_deadline(store):
    run = await store.write(begin_run, "run")
    for minutes in (3, 1, 2, 2, 2):
        call = await admit(store, run, risk=Risk.CRITICAL, policies=(Approval(timeout=timedelta(minutes=minutes)),))
        await store.write(decisions.ask, run, [call.id], NOW)
    first = await store.read(approvals.pending, 3)
    rest = await store.read(approvals.pending, 3, (first[-1].shown.expires_at, first[-1].shown.approval_id))
    assert [(gate.shown.expires_at - NOW).seconds // 60 for gate in first + rest] == [1, 2, 2, 2, 3]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("mysql://host/db", "must look like"),
        ("store.db", "must look like"),
        ("sqlite:///:memory:", "must look like"),
        ("sqlite:///{folder}/notes.txt/store.db", "Cannot write the store"),
        ("sqlite:///{folder}/notes.txt", "not a database"),
        ("postgresql://user:hunter2@127.0.0.1:{port}/db", "refused"),
    ],
)
async def test_a_store_that_cannot_be_opened_gives_one_line_with_no_password(tmp_path, url, cause):
    (tmp_path / "notes.txt").write_text("These are notes, and not a database.\n" * 10)
    with pytest.raises(StoreError, match=cause) as error:
        await Store.open(url.format(folder=tmp_path, port=free_port()), migrate=True)
    assert "\n" not in str(error.value) and "hunter2" not in str(error.value)
