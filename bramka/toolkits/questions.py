"""The tool with which a model puts a question to staff."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from bramka.core.base.errors import ToolError
from bramka.core.base.risk import Risk
from bramka.core.definitions.about import About
from bramka.core.definitions.approval import Approval
from bramka.core.definitions.call import Call, Rule
from bramka.core.definitions.functions import tool
from bramka.core.definitions.tools import Tool

_DESCRIPTION = (
    "Ask a member of staff something that you cannot find out yourself, and wait for their answer."
    " The customer does not see the question. An answer approves no call."
)


def AskPerson(
    *, approval: Approval | Rule[Approval] | None = None, description: str = _DESCRIPTION, per_turn: int = 3
) -> Tool:
    """Make the tool `ask_person(question)`.

    A question waits as an approval does, with the same policy, timer, notices and record. A person gives the verdict
    `answer`, and their text is the tool's result.

    A question has up to 4,000 characters. A person answers it in the inbox, with `bramka answer` or with
    `Client.answer`, or denies it. An answer approves no call.

    Args:
        approval: Who may answer, and by when. The fields that it states replace those of the agent's policy.
        description: Tells the model when to ask.
        per_turn: How many questions a turn may hold.

    Raises:
        DefinitionError: An option has the wrong type.

    Example:
        >>> ask = AskPerson(approval=Approval(groups=["support-leads"], timeout="2h"))
    """
    about = About(
        changes="nothing",
        owner="your staff",
        credentials=[],
        uses=[],
        customer_data=["what the model writes in its question"],
        reads_outside_text=False,
        sends_data_out=False,
    )

    @tool(Risk.IRREVERSIBLE, approval=approval, per_turn=per_turn, about=about, summary=_summary)
    async def ask_person(question: Annotated[str, Field(pattern=r"\S", max_length=4_000)]) -> str:
        """Ask.

        Args:
            question: It must make sense to somebody who has not read the conversation.
        """
        raise ToolError("The question was approved, and not answered.")

    return replace(ask_person, description=description, asks=True)


def _summary(call: Call) -> str:
    return str(call.arguments["question"])
