from examples.front_desk.app import desk
from tests.records import outcomes


async def test_the_front_desk_has_billing_refund_an_order_once(harness):
    test = await harness(desk)

    async def complain():
        return await test.client.start("desk", "Order A-17 came broken.", context={"customer": "customer-7"})

    approval = await test.approval(run := await complain())
    assert (approval.agent, approval.on_behalf_of) == ("billing", ["desk"])
    assert approval.sources == {"order_id": "message", "cents": "result:find_order"}
    await test.approve(approval)
    result, again = await run.result(), await (await complain()).result()
    assert (result.output, outcomes(result), result.steps) == ("Your refund is on its way.", [("refund", "done")], 5)
    assert (again.output, [one.why for one in again.not_run]) == (
        "I am sorry, I could not arrange a refund.",
        ["refused"],
    )
