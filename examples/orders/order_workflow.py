"""An order team's workflow. It imports nothing of Bramka's: runs are child workflows that take and give plain JSON.

python examples/orders/order_workflow.py A-1001
"""

import asyncio
import sys
from dataclasses import dataclass
from typing import Any

from temporalio import workflow
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.worker import Worker


@dataclass
class Complaint:
    order_id: str
    customer: str
    text: str
    agents_queue: str = "bramka"


@workflow.defn
class OrderComplaint:
    @workflow.run
    async def run(self, complaint: Complaint) -> str:
        # What a complaint deserves takes judgement, so an agent proposes it.
        support = await child("AgentRun", complaint, task=f"Order {complaint.order_id}: {complaint.text}")
        if support["status"] != "completed":
            return f"needs a person: the agent stopped ({support['status']})"
        refunds = [effect["outcome"] for effect in support["effects"] if effect["tool"] == "refund"]
        if "unknown" in refunds:
            return "needs a person: the refund may have been paid"
        if "done" not in refunds:
            return "not refunded by this run"

        # The apology is the same every time, so it needs the gate and no model.
        voucher = await child("GatedCall", complaint, tool="send_voucher", arguments={"order_id": complaint.order_id})
        if voucher["outcome"] != "done":
            return f"refunded, with no voucher ({voucher['outcome']})"
        return f"refunded, with voucher {voucher['result']['code']}"


async def child(workflow_type: str, complaint: Complaint, **fields: Any) -> Any:
    return await workflow.execute_child_workflow(
        workflow_type,
        {"agent": "orders", "context": {"customer": complaint.customer}, **fields},
        id=f"{workflow.info().workflow_id}-{fields.get('tool', 'support')}",
        task_queue=complaint.agents_queue,
        # Unlike the default, this lets a payment that has started finish and go on record.
        parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
    )


async def main(order_id: str) -> None:
    client = await Client.connect(**{"target_host": "localhost:7233", **ClientConfig.load_client_connect_config()})
    async with Worker(client, task_queue="orders", workflows=[OrderComplaint]):
        complaint = Complaint(order_id, "customer-7", "The kettle arrived broken.")
        print("Started. Its approvals wait in `bramka pending`, and in the Temporal UI.", flush=True)
        print(await client.execute_workflow(OrderComplaint.run, complaint, id=f"order-{order_id}", task_queue="orders"))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else "A-1001"))
