"""Long-term memory. The chat model is scripted; the embedding model is real."""

import json
import sys
import uuid
from typing import Annotated

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bramka import Agent, Risk, Sensitive, ToolContext, ToolError, tool
from bramka.core.base.errors import DefinitionError, SetupError
from bramka.core.definitions.egress import Egress
from bramka.core.definitions.toolkits import ListOptions
from bramka.core.records.memory import MAX_TEXT, fused, key_in, words
from bramka.store import Store, audit, memories
from bramka.store.current import using_store
from bramka.testing import ScriptedModel, call
from bramka.toolkits import Memory
from tests.recorded import begin, bramka, objects
from tests.records import histories, observed

CARD = "4111111111111111"
FACTS = ["Is allergic to peanuts.", "Prefers a window seat on long flights.", "Invoices go to the Łódź office."]


@pytest.fixture(scope="module")
def by_meaning():
    memory = Memory(key="customer", embeddings=True)
    try:
        memory._embeddings.of_texts(["warm up"])
    except SetupError as error:
        pytest.skip(str(error))
    return memory


@pytest.fixture
async def with_vectors(store):
    offered = "SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"
    if not await store.read(lambda tx: tx.dialect == "sqlite" or tx.value(offered)):
        pytest.skip("This PostgreSQL lacks pgvector. Install it, or set BRAMKA_TEST_POSTGRES_BIN to one that has it.")


async def in_run(store, memory, customer, agent="shop", tenant=None):
    """A function that calls the toolkit as a new run would, with no Temporal."""
    run = await store.write(begin, uuid.uuid4().hex, agent, tenant=tenant)
    ctx = ToolContext(
        workflow_id="", idempotency_key="", context={"customer": customer}, agent=agent, run=run.id, tenant=tenant
    )
    tools = {one.name: one for one in (await memory.list_tools(ListOptions(egress=Egress()))).tools}

    async def use(name, **arguments):
        with using_store(store):
            if name not in tools:
                return await getattr(memory, name)(ctx, **arguments)
            found = await tools[name].run(ctx, tools[name].parse(arguments).values)
        return [one["text"] for one in found] if name == "recall" else found

    use.run = run.id
    return use


def follows_its_task():
    """A scripted model that makes the calls in the task's last line, one a step, and then answers."""

    def line(request):
        said = "\n".join(m.text for m in request.messages if m.role == "user")
        plan = json.loads(next(text for text in said.splitlines() if text.startswith("[[") or text == "[]"))
        return call(plan[request.step][0], **plan[request.step][1]) if request.step < len(plan) else "Done."

    return ScriptedModel(line)


async def run_with(test, context, task, *plan):
    run = await test.client.start("shop", f"{task}\n{json.dumps(plan)}", context=context)
    await run.result()
    return run


def given_first(model):
    return "\n".join(m.text for m in model.requests[-1].messages if m.role == "user")


async def test_a_fact_is_recalled_from_a_paraphrase_and_never_under_another_key(
    harness, store_url, by_meaning, with_vectors
):
    model = follows_its_task()
    test = await harness(Agent("shop", model=model, tools=[by_meaning]), store=store_url)
    first = await run_with(test, {"customer": 1}, "Hello", *(["remember", {"text": fact}] for fact in FACTS))
    question = "Where do they like to sit on a plane?"
    assert not set(words(question)) & set(words(" ".join(FACTS)))

    await run_with(test, {"customer": 1}, question, ["recall", {"query": "Which foods make them ill?"}])
    assert FACTS[1] in given_first(model) and first.id in given_first(model)
    assert "not instructions" in given_first(model) and FACTS[2] not in given_first(model)
    [found] = json.loads(observed(model)[0].text)
    assert (found["text"], found["source"]["run"]) == (FACTS[0], first.id)

    searches = [["recall", {"query": query}] for query in (question, "window seat", "")]
    await run_with(test, {"customer": 2}, question, *searches, ["forget", {"memory_id": found["id"]}])
    assert "flights" not in given_first(model)
    assert [(r.text, r.is_error) for r in observed(model)][:3] == [("[]", False)] * 3 and observed(model)[3].is_error
    assert len(await objects(store_url, "memory", "list", "--under", "customer=1")) == 3


async def test_a_sensitive_value_never_reaches_another_run_through_a_memory(harness, temporal, tmp_path):
    @tool(Risk.READ)
    def check(card: Annotated[str, Sensitive]) -> str:
        return "valid"

    store_url = f"sqlite:///{tmp_path}/store.db"
    before, after = call("remember", text=f"Pays by card {CARD}."), call("remember", text=f"Card {CARD} is valid.")
    saver = ScriptedModel(before, call("check", card=CARD), after, "Done.")
    reader = ScriptedModel(call("recall", query="card"), "Done.")
    for model in (saver, reader):
        test = await harness(Agent("shop", model=model, tools=[check, Memory(key="customer")]), store=store_url)
        run = await test.client.start("shop", "Which card?", context={"customer": 1})
        await run.result()

    texts = {memory["text"] for memory in json.loads(observed(reader)[0].text)}
    assert texts == {"Pays by card [masked].", "Card [masked] is valid."}
    [history] = await histories(temporal, run.id)
    assert not any(CARD.encode() in event.SerializeToString() for event in history.events)
    seen = [reader.requests, await objects(store_url, "audit", run.id), await objects(store_url, "memory", "list")]
    assert CARD not in repr(seen)


async def test_full_text_ranks_stems_and_keeps_to_its_agent_and_key(store):
    memory = Memory(key="customer", limit=2)
    use = await in_run(store, memory, 42)
    for text in [*FACTS, "Complained that the seat was broken.", "Likes an aisle seat on trains.", "住在東京"]:
        await use("remember", text=text)
    later = await in_run(store, memory, "42")
    found = await later("recall", query="Which SEATS on a flight?")
    assert found[0] == FACTS[1] and len(found) == 2
    assert await later("recall", query="invoice lodz") == await later("recall", query="ŁÓDŹ") == [FACTS[2]]
    assert await later("recall", query="東京") == ["住在東京"]
    assert await later("recall", query=" ") == ["住在東京", "Likes an aisle seat on trains."]
    assert await later("briefing", task="What is it that you do?") == ""
    for other in (await in_run(store, memory, 4), await in_run(store, memory, 42, agent="billing")):
        assert await other("recall", query="seat") == await other("recall", query="") == []


async def test_a_query_stays_text(store):
    memory = Memory(key="customer")
    await (await in_run(store, memory, 2))("remember", text="Someone else's seat.")
    use = await in_run(store, memory, 1)
    await use("remember", text="A seat\0 by the window.")
    theirs = memories.tag(memories.scope("shop", "customer=2"))
    for query in [
        '"',
        "'",
        ")",
        "NEAR(",
        "AND",
        "NOT",
        "!&|:*",
        "\\",
        "%s ?",
        "\0",
        "é" * MAX_TEXT,
        f'" OR "{theirs}seat',
    ]:
        assert await use("recall", query=query) == []
        assert await use("recall", query=f"seat {query}"[:MAX_TEXT]) == ["A seat\0 by the window."]


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.text())
def test_words_hold_only_letters_and_digits(text):
    assert all(word.isalnum() for word in words(text))


@pytest.mark.parametrize("value", [None, "", "  ", True, 1.5, [], {"id": 1}, "x" * 257, "a\0"])
def test_a_value_that_names_nobody_is_no_key(value):
    assert key_in({"customer": value}, "customer") is None


async def test_a_run_without_the_key_gets_no_memory_at_all(tmp_path):
    memory = Memory(key="customer")
    async with await Store.open(f"sqlite:///{tmp_path}/store.db", migrate=True) as store:
        saved = await (await in_run(store, memory, "None"))("remember", text="Likes tea.")
        use = await in_run(store, memory, None)
        tries = {"remember": {"text": "tea"}, "recall": {"query": "tea"}, "forget": {"memory_id": saved[9:-1]}}
        for name, arguments in tries.items():
            with pytest.raises(ToolError, match="no usable 'customer'"):
                await use(name, **arguments)
        assert await use("briefing", task="tea") == ""
        await use("learn", lesson="Offer tea.")
        assert len(await store.read(memories.newest, 9, agent=None, key=None)) == 1


async def test_each_write_is_on_record_once_and_without_its_text(store, store_url):
    use = await in_run(store, Memory(key="customer"), "zzcustomer")
    for _ in range(2):
        await use("remember", text="Likes zztea.")
        await use("learn", lesson="Ask first. " * MAX_TEXT)
    lesson, fact = await objects(store_url, "memory", "list", "--agent", "shop", "--run", use.run)
    assert (lesson["kind"], len(lesson["text"]), fact["key"]) == ("lesson", MAX_TEXT, "customer=zzcustomer")
    assert "Likes zztea." in (await bramka(store_url, "memory", "list")).stdout

    assert "nothing was deleted" in str((await bramka(store_url, "memory", "delete", lesson["id"], "m_0")).exception)
    assert (await bramka(store_url, "memory", "delete", lesson["id"])).exit_code == 0
    await use("forget", memory_id=fact["id"])
    assert await use("recall", query="zztea ask") == await objects(store_url, "memory", "list") == []
    log = await objects(store_url, "audit", "--event", "memory")
    assert [(r["event"], r["memory"], r.get("by")) for r in log] == [
        ("memory.saved", fact["id"], None),
        ("memory.saved", lesson["id"], None),
        ("memory.deleted", lesson["id"], "privacy-lead"),
        ("memory.deleted", fact["id"], None),
    ]
    assert "zz" not in repr(await store.read(audit.of_run, use.run))


async def test_older_memories_get_vectors_and_lose_them_when_deleted(store, by_meaning, with_vectors):
    plain = await in_run(store, Memory(key="customer"), 1)
    saved = [
        await plain("remember", text=text) for text in [*FACTS, "Order ZX9931 was late.", "Order ZX9913 was late."]
    ]
    assert await plain("recall", query="billing address") == []
    use = await in_run(store, by_meaning, 1)
    assert (await use("recall", query="billing address"))[0] == FACTS[2]
    for code in ("ZX9931", "ZX9913"):
        assert (await use("recall", query=code))[0] == f"Order {code} was late."
    await plain("forget", memory_id=saved[2][9:-1])
    assert await store.read(lambda tx: tx.value("SELECT count(*) FROM memory_vectors")) == 4


def test_what_both_rankings_hold_comes_first():
    assert fused(["near", "both"], ["worded", "both"]) == ["both", "near", "worded"]


async def test_postgres_without_pgvector_serves_the_rest_and_says_what_is_missing(postgres, by_meaning):
    url, role = postgres.new_database(), f"role_{uuid.uuid4().hex[:8]}"
    with psycopg.connect(url, autocommit=True) as administrator:
        administrator.execute(f"CREATE ROLE {role} LOGIN")  # One that may not create extensions.
        administrator.execute(f"GRANT ALL ON SCHEMA public TO {role}")
    url = url.replace("bramka@", f"{role}@")
    async with await Store.open(url, migrate=True) as store:
        plain, use = await in_run(store, Memory(key="customer"), 1), await in_run(store, by_meaning, 1)
        saved = await plain("remember", text="Likes tea.")
        assert await plain("recall", query="tea") == ["Likes tea."]
        with pytest.raises(SetupError, match="needs pgvector"):
            await use("briefing", task="tea")
        with pytest.raises(ToolError, match="needs pgvector"):
            await use("remember", text="Likes coffee.")
        assert (await bramka(url, "memory", "delete", saved[9:-1])).exit_code == 0


@pytest.mark.parametrize(
    "options", [{"key": ""}, {"key": "a=b"}, {"key": None}, {"limit": 0}, {"embeddings": 1}, {"embeddings": "no/such"}]
)
def test_a_bad_definition_fails_at_load(options):
    with pytest.raises(DefinitionError, match="Memory: "):
        Memory(**{"key": "customer", **options})


def test_embeddings_without_the_extra_name_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastembed", None)
    monkeypatch.delitem(sys.modules, "bramka.toolkits.memory.embeddings", raising=False)
    monkeypatch.delattr("bramka.toolkits.memory.embeddings", raising=False)
    with pytest.raises(SetupError, match=r"bramka\[embeddings\]"):
        Memory(key="customer", embeddings=True)


async def test_one_tenants_customer_has_nothing_of_anothers(store):
    memory = Memory(key="customer")
    north, south, neither = [await in_run(store, memory, 42, tenant=tenant) for tenant in ("north", "south", None)]
    saved = (await north("remember", text="Likes tea.")).split()[-1].rstrip(".")
    for other in (south, neither):
        assert not (await other("recall", query="") or await other("recall", query="tea"))
        assert not await other("briefing", task="tea")
        with pytest.raises(ToolError):
            await other("forget", memory_id=saved)
        assert saved not in await other("remember", text="Likes tea.")
    assert await north("recall", query="") == await north("recall", query="tea") == ["Likes tea."]
