"""What is limited to a tenant lies where the first release, which knows no tenants, does not look."""

from datetime import UTC, datetime, timedelta

import pytest

from bramka.core.base.errors import InvalidInput
from bramka.core.gate.call_record import NO_TENANT, Denial
from bramka.core.gate.people import UNLIMITED, Person, Session
from bramka.core.gate.signing import ApproverKey, SigningKey
from bramka.store import credentials, denials, keys, memories, saved_skills
from bramka.store.saved_skills import SavedSkill
from tests.recorded import begin

HOUR = timedelta(hours=1)


async def test_limited_tokens_sessions_and_keys_work_and_end_outside_the_first_releases_tables(store):
    def check(tx):
        who, pem = Person(name="lead", tenants=["north"]), SigningKey(SigningKey.new_pem()).public_pem
        token, secret = credentials.issue(tx, who, HOUR, "test")
        by_token, by_provider = (credentials.sign_in(tx, Session(person=who, token=t), HOUR) for t in (token.id, None))
        keys.add(tx, key := ApproverKey.from_pem(pem, "lead", tenants=["north"]), "test")
        assert credentials.valid_token(tx, secret).person == credentials.valid_session(tx, by_token).person == who
        with pytest.raises(InvalidInput, match="registered before"):
            keys.add(tx, key.but(tenants=None), "test")
        assert not any(tx.rows(f"SELECT 1 FROM {t}") for t in ("inbox_tokens", "inbox_sessions", "approver_keys"))
        credentials.revoke(tx, token.id, "test")
        credentials.sign_out(tx, by_provider)
        keys.revoke(tx, key.id, "test")
        assert keys.get(tx, key.id).revoked_at and not credentials.valid_token(tx, secret)
        assert not (credentials.valid_session(tx, by_token) or credentials.valid_session(tx, by_provider))

    await store.write(check)


async def test_the_first_release_sees_exactly_the_denials_that_cover_runs_with_no_tenant(store):
    def check(tx):
        def stopped():
            old = bool(tx.rows("SELECT 1 FROM denials"))
            assert old == bool(denials.covering(tx, "shop", "pay"))
            return [tenant for tenant in (None, "north", "south") if denials.covering(tx, "shop", "pay", tenant)]

        def add(tenant):
            return denials.add(tx, Denial(agent="shop", tool="pay", by="a", reason="", at=tx.now(), tenant=tenant))

        assert add("north") and not add("north") and stopped() == ["north"]
        assert add(NO_TENANT) and stopped() == [None, "north"]
        assert add(None) and stopped() == [None, "north", "south"] and len(denials.standing(tx, UNLIMITED)) == 3
        assert denials.lift(tx, "shop", "pay", "a", "").tenant is None and stopped() == [None, "north"]
        assert denials.lift(tx, "shop", "pay", "a", "").tenant == NO_TENANT and stopped() == ["north"]
        assert add(None) and add(NO_TENANT) and denials.lift(tx, "shop", "pay", "a", "", NO_TENANT)
        assert stopped() == [None, "north", "south"]

    await store.write(check)


async def test_the_first_release_finds_no_memory_or_skill_of_a_tenant(store):
    def check(tx):
        run = begin(tx, "order", tenant="north")
        memories.save(tx, b"key", run.id, "customer=42", "fact", "Likes tea.")
        about = {"run": run.id, "workflow_id": "order", "call_id": "c", "saved_at": datetime.now(UTC)}
        saved_skills.add(tx, SavedSkill(agent="shop", tenant="north", name="s", description="", files={}, **about))
        assert not any(tx.rows(f"SELECT 1 FROM {t} WHERE agent = 'shop'") for t in ("memories", "saved_skills"))
        assert len(memories.newest(tx, 9, agent="shop", key=None)) == len(saved_skills.of_agent(tx, "shop")) == 1
        saved_skills.remove(tx, "shop", "s", "lead", "north")
        assert not saved_skills.of_agent(tx, None)

    await store.write(check)
