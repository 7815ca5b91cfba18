"""An amendment runs nothing that its amender did not mean or see."""

import re
from typing import Annotated

import pytest
from pydantic import BaseModel

from bramka import Agent, Alert, InvalidInput, Risk, Sensitive, tool
from bramka.core.gate.unmasking import with_hidden_values
from bramka.testing import ScriptedModel, call
from tests.processes import eventually

IBAN, MASK = "DE89370400440532013000", "[masked]"
REAL = [{"name": "A", "iban": "1"}, {"name": "B", "iban": "2"}]
A, B = SHOWN = [one | {"iban": MASK} for one in REAL]


class Payee(BaseModel):
    name: str
    iban: Annotated[str, Sensitive]


async def test_a_masked_value_beside_a_corrected_one_keeps_its_value(harness):
    paid = []

    @tool(Risk.CRITICAL, editable=["payee", "note"])
    def pay(payee: Payee, note: str) -> None:
        paid.append(payee)

    model = ScriptedModel(call("pay", payee={"name": "Jon", "iban": IBAN}, note=f"To {IBAN}"), "Done.")
    test = await harness(Agent("desk", model=model, tools=[pay]))
    run = await test.client.start("desk", "go")
    approval = await test.approval(run)
    with pytest.raises(InvalidInput, match="note was changed and still holds"):
        await test.amend(approval, {"note": f"Sent to {MASK}"})
    await test.amend(approval, {"payee": approval.arguments["payee"] | {"name": "John"}})
    await run.result()
    assert paid == [Payee(name="John", iban=IBAN)]


@pytest.mark.parametrize(
    ("sent", "meant"),
    [([B, A], REAL[::-1]), ([B], REAL[1:]), ([A, B | {"name": "C"}], [REAL[0], {"name": "C", "iban": "2"}])],
    ids=["moved", "removed", "corrected"],
)
def test_a_hidden_value_stays_with_its_item(sent, meant):
    assert with_hidden_values({"to": sent}, {"to": SHOWN}, {"to": REAL}) == {"to": meant}


@pytest.mark.parametrize("sent", [[B | {"name": "C"}], [B | {"name": "C"}, A | {"name": "D"}], {MASK: 1}])
def test_a_mask_that_could_stand_for_several_values_is_refused(sent):
    with pytest.raises(InvalidInput, match="still holds"):
        with_hidden_values({"to": sent}, {"to": SHOWN}, {"to": REAL})


async def test_an_alert_that_an_amendment_raises_is_shown_before_anything_runs(harness):
    paid = []

    def facts(call):
        return {"Amount": Alert("over the total") if call.arguments["cents"] > 1000 else call.arguments["cents"]}

    @tool(Risk.CRITICAL, editable=["cents"], facts=facts)
    def pay(cents: int) -> None:
        paid.append(cents)

    test = await harness(Agent("desk", model=ScriptedModel(call("pay", cents=500), "Done."), tools=[pay]))
    run = await test.client.start("desk", "go")
    assert "look again" in (await test.amend(await test.approval(run), {"cents": 40_000})).detail
    again = await test.approval(run)
    assert (again.alerts, paid) == (["Amount"], [])
    await test.amend(again, {"cents": 400})
    await run.result()
    assert paid == [400]


async def test_a_late_result_names_the_approval_that_the_model_knew(harness):
    facts = {"Balance": 1}

    @tool(Risk.CRITICAL, editable=["cents"], facts=lambda _: dict(facts))
    def pay(cents: int) -> None: ...

    model = ScriptedModel(call("pay", cents=100), "It waits.", "Paid.")
    test = await harness(Agent("desk", model=model, tools=[pay]))
    run = await test.client.start("desk", "Pay.", chat=True)
    first = await test.approval(run)
    facts["Balance"] = 2
    await test.amend(first, {"cents": 50})
    second = await test.approval(run)
    await run.reply(await run.send("Hello?"))
    await test.amend(second, {"cents": 40})
    await eventually(lambda: len(model.requests) == 3)
    assert re.findall(r"\(approval_id (\w+)\)", str(model.requests[-1].messages)) == [second.approval_id] * 2
