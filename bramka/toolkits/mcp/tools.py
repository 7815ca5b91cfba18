"""What the user says about one of a server's tools."""

from collections.abc import Sequence
from typing import Any, Unpack

from bramka.core.base.errors import DefinitionError
from bramka.core.base.risk import Risk
from bramka.core.definitions.tools import Tool, ToolOptions, legal_name


class MCPTool:
    """The options for one of an MCP server's tools. It takes the place of a bare `Risk` in the server's `tools`.

    The tool is withheld if a sensitive path is not in its schema. A result's path can be checked only if the server
    publishes an output schema. If that leaves an object's fields open, mark the whole object.

    Args:
        risk: The tool's class.
        name: The name for the model, approvers and the audit. By default it is the server's name for the tool.
        sensitive: Arguments to mask, as dotted paths such as "customer.iban". A path passes through lists.
        sensitive_result: Fields of the result to mask, as dotted paths. A plain text result is then masked whole.
        errors_are_refusals: Whether a result with `isError` means that nothing happened. By default the server's
            option of this name decides.
        **options: The options of `bramka.tool`, such as `check` and `approval`.

    Raises:
        DefinitionError: An option cannot be used.

    Example:
        ```python
        MCPServer.stdio("pay", ["pay-server"], tools={"refund": MCPTool(Risk.CRITICAL, sensitive=["card.number"])})
        ```
    """

    def __init__(
        self,
        risk: Risk,
        *,
        name: str | None = None,
        sensitive: Sequence[str] = (),
        sensitive_result: Sequence[str] = (),
        errors_are_refusals: bool | None = None,
        **options: Unpack[ToolOptions],
    ) -> None:
        if unknown := options.keys() - ToolOptions.__optional_keys__:
            raise DefinitionError(f"MCPTool has no option {min(unknown)}=.")
        for paths in (sensitive, sensitive_result):
            if not isinstance(paths, list | tuple) or not all(isinstance(path, str) and path for path in paths):
                raise DefinitionError('sensitive= and sensitive_result= are lists of names, such as ["customer.iban"].')
        if not isinstance(errors_are_refusals, bool | None):
            raise DefinitionError("errors_are_refusals= must be True or False.")
        self.risk, self.name, self.options = risk, name, options
        self.errors_are_refusals = errors_are_refusals
        self.sensitive, self.sensitive_result = sensitive, sensitive_result

    def stub(self, remote_name: str) -> Tool:
        """The tool with all but what its server must supply, so that a wrong option is refused when the app loads."""
        return Tool(
            name=legal_name(remote_name) if self.name is None else self.name,
            description="",
            risk=self.risk,
            schema={},
            parse=_undefined,
            run=_undefined,
            **self.options,
        )


def _undefined(*_: object) -> Any:
    raise DefinitionError("The server has not defined this tool yet.")
