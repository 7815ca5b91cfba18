"""The tool with which a chat's model takes back a call of its own that has not started."""

from bramka.core.base.errors import ToolError
from bramka.core.base.risk import Risk
from bramka.core.base.steps import WITHDRAW_TOOL
from bramka.core.definitions.functions import tool
from bramka.core.definitions.tools import ToolContext
from bramka.store import withdrawals
from bramka.store.current import current_store


# A read, since it can only keep an effect from starting.
@tool(Risk.READ, name=WITHDRAW_TOOL)
async def withdraw_approval(ctx: ToolContext, approval_id: str) -> str:
    """Take back a call of yours whose result is pending, so that it never runs. Use it if it is no longer wanted."""
    receipt = await current_store().write_durably(withdrawals.by_model, ctx.run, approval_id)
    if not receipt.counted:
        raise ToolError(f"Not withdrawn: {receipt.detail}.")
    if receipt.detail == withdrawals.STOPPED:
        return "Withdrawn. The sub-agent starts nothing more. Its result will say what it had done already."
    return "Withdrawn. The call has not run, and will not."
