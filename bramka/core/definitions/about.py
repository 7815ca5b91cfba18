"""What a tool's author states for the review before launch. None of it changes what runs."""

from collections.abc import Sequence
from datetime import date

from bramka.core.base.data import Strict
from bramka.core.base.names import Name


class Credential(Strict):
    """Describes a key or an account. It never holds the secret.

    Attributes:
        name: What your team calls it.
        issuer: Who gave it out.
        reviewed: When someone last checked that it allows no more than is needed.
        grants: Everything that it allows, in the issuer's own words, such as "refunds:write".

    Raises:
        DefinitionError: A field is unknown, blank or of the wrong type.
    """

    name: Name
    issuer: Name | None = None
    reviewed: date | None = None
    grants: Sequence[Name] | None = None


class About(Strict):
    """A tool's answers for `bramka check`. `None` is unanswered, and an empty list is "none".

    Every tool needs `credentials`, `customer_data` and `reads_outside_text`. One that is not a read also needs
    `changes` and `owner`, one with credentials needs `uses`, and one that can run without approval needs
    `sends_data_out`. A toolkit's answers hold for all of its tools, unless a tool states its own. Unless you say
    otherwise, an MCP server reads outside text, and a remote one sends data out.

    Attributes:
        changes: What state it changes.
        owner: Whose state that is.
        credentials: The keys and accounts that it holds.
        uses: Which of its credentials' grants it needs.
        customer_data: The kinds of customer data in its arguments and results.
        reads_outside_text: Whether its results can hold text that a stranger wrote.
        sends_data_out: Whether its arguments can reach a stranger.

    Raises:
        DefinitionError: A field is unknown, blank or of the wrong type.

    Example:
        >>> about = About(changes="refunds", credentials=[Credential(name="billing key", grants=["refunds:write"])])
    """

    changes: Name | None = None
    owner: Name | None = None
    credentials: Sequence[Credential] | None = None
    uses: Sequence[Name] | None = None
    customer_data: Sequence[Name] | None = None
    reads_outside_text: bool | None = None
    sends_data_out: bool | None = None
