"""An MCP server as a toolkit. The user says which of its tools exist, and what class each has."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Self, TypedDict, Unpack

from bramka.core.base.errors import DefinitionError, InvalidInput
from bramka.core.base.risk import Risk
from bramka.core.definitions.about import About
from bramka.core.definitions.toolkits import Listing, ListOptions, Toolkit
from bramka.core.definitions.tools import Tool
from bramka.toolkits.mcp.catalog import Catalog
from bramka.toolkits.mcp.config import read_server
from bramka.toolkits.mcp.connections import Connector, describe_failure
from bramka.toolkits.mcp.requests import render_prompt
from bramka.toolkits.mcp.resources import Resources
from bramka.toolkits.mcp.tools import MCPTool
from bramka.toolkits.mcp.transports import Remote, Stdio, is_text_mapping

__all__ = ["MCPServer", "MCPTool"]


class ServerOptions(TypedDict, total=False):
    """What every constructor of `MCPServer` takes."""

    tools: Mapping[str, Risk | MCPTool]
    """By the server's own names. No other tool is offered."""
    resources: Sequence[str]
    """The URIs and URI templates that the model may read."""
    prompts: Mapping[str, Mapping[str, str]]
    """Prompts to add to the agent's instructions, each with its arguments."""
    connect_timeout: timedelta
    """For starting the server and listing its tools. By default 30 seconds."""
    errors_are_refusals: bool
    """Whether a result with `isError` means that nothing happened. By default its outcome is unknown."""
    about: About


class MCPServer(Toolkit):
    """An MCP server's tools, resources and prompts, for an agent's `tools`.

    Make one with `stdio`, `http`, `sse` or `from_json`. Nothing starts until a run needs it, and then all the runs of
    a worker share one connection. It needs the extra `bramka[mcp]`.

    The worker lists the tools again when a run starts and before each call, and reconnects if the server is gone or
    does not answer in 10 seconds. A run fails at its start if the server stays unreachable. If only one tool is missing
    or unusable, the run goes on without it, and the audit log says why. A name that some provider would refuse is
    rewritten, so `files.read` is offered as `files_read_89b43be6`.

    Arguments are validated against the server's schema, in any draft of JSON Schema, and its defaults are filled in
    before a rule or a person sees the call. A `$ref` must lead to the same schema, and `format` is left to the server.
    A number with more digits than a float holds is refused, and not rounded. The model gets a result's structured
    content, text and images. Other parts are named and left out.

    A call that changes state is sent once, with its idempotency key in `_meta` as `bramka/idempotency-key`:

    - It is refused or `failed` if the server cannot be reached beforehand, or answers the call with 401, 403 or 429.
    - It waits up to 15 minutes, following `Retry-After`, if the server answers 429 beforehand.
    - It is sent again in a new session if the server says that the session has ended.
    - It is `unknown` after any other error, a dropped connection or a timeout. A result that comes within five more
      minutes replaces that.

    `resources` adds two reads, `NAME_list_resources` and `NAME_read_resource`, which show and read only what matches. A
    URI with a `..` segment matches no template.

    There is no OAuth flow, sampling, elicitation or roots, and no trace context is sent. A list can have 1,000 pages
    and 100,000 entries, a tool's definition 200,000 bytes, a prompt 200,000 characters, and a message 64,000,000 bytes.
    A schema's patterns run in the worker with no time limit, so connect only to servers that you trust not to stall it.

    Args:
        tools: The tools to offer, by the server's own names, each with its `Risk` or an `MCPTool`. No other is offered.
        resources: The URIs and URI templates that the model may read.
        prompts: Prompts to add to the agent's instructions, each with its arguments.
        connect_timeout: For starting the server and listing its tools. By default 30 seconds.
        errors_are_refusals: Whether a result with `isError` means that nothing happened. By default the outcome of
            such a call is unknown, because servers also send it when a tool crashes after it has acted.
        about: Its answers for `bramka check`.

    Example:
        ```python
        git = MCPServer.stdio("git", ["mcp-server-git"], tools={"git_log": Risk.READ, "git_commit": Risk.IRREVERSIBLE})
        ```
    """

    def __init__(self, name: str, transport: Stdio | Remote, options: ServerOptions) -> None:
        self.name, self._transport = name, transport
        if problem := _problem(name, options) or transport.problem():
            raise DefinitionError(f"MCP server {name!r}: {problem}.")
        self._tools = {
            remote: listed if isinstance(listed, MCPTool) else MCPTool(listed)
            for remote, listed in options.get("tools", {}).items()
        }
        for offered, count in Counter(listed.stub(remote).name for remote, listed in self._tools.items()).items():
            if count > 1:
                raise DefinitionError(f"MCP server {name!r}: {count} tools are named {offered!r}. Rename one.")
        self._resources = Resources(name, options.get("resources", ()))
        self._prompts = options.get("prompts", {})
        self._errors_are_refusals = options.get("errors_are_refusals", False)
        self._seconds = options.get("connect_timeout", timedelta(seconds=30)).total_seconds()
        known = About(reads_outside_text=True, sends_data_out=True if isinstance(transport, Remote) else None)
        self.about = known.overridden(options.get("about"))
        self._open: dict[str, tuple[Catalog, list[Tool]]] = {}

    @classmethod
    def stdio(
        cls,
        name: str,
        command: Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        **options: Unpack[ServerOptions],
    ) -> Self:
        """A server that runs as a child process of the worker.

        Its stderr is never logged, because it can repeat a sensitive value. If it does not start, `bramka check` shows
        what it printed, with the values of `env` masked.

        Args:
            name: The server's name in pins and messages.
            command: The program and its arguments.
            env: Its variables. Of the worker's own it gets only HOME, LOGNAME, PATH, SHELL, TERM and USER.
            cwd: Its working folder. By default it is the worker's.
            **options: What to offer. `MCPServer` lists them.

        Raises:
            DefinitionError: The command or an option cannot be used.
        """
        if not isinstance(command, list | tuple) or not all(isinstance(part, str | Path) for part in command):
            raise DefinitionError(f'MCP server {name!r}: a command is a list, such as ["python", "server.py"].')
        return cls(name, Stdio(list(map(os.fspath, command)), env or {}, Path(cwd) if cwd else None), options)

    @classmethod
    def http(
        cls, name: str, url: str, *, headers: Mapping[str, str] | None = None, **options: Unpack[ServerOptions]
    ) -> Self:
        """A server that is reached over streamable HTTP.

        Args:
            name: The server's name in pins and messages.
            url: Its endpoint. The agent's `egress` must list the host.
            headers: Sent with every request, such as `Authorization`, and to no other origin.
            **options: What to offer. `MCPServer` lists them.

        Raises:
            DefinitionError: The URL, a header or an option cannot be used.
        """
        return cls(name, Remote(url, headers or {}, sse=False), options)

    @classmethod
    def sse(
        cls, name: str, url: str, *, headers: Mapping[str, str] | None = None, **options: Unpack[ServerOptions]
    ) -> Self:
        """A server that is reached over the older transport, HTTP with server-sent events.

        Args:
            name: The server's name in pins and messages.
            url: Its event stream. The agent's `egress` must list the host.
            headers: Sent with every request, such as `Authorization`, and to no other origin.
            **options: What to offer. `MCPServer` lists them.

        Raises:
            DefinitionError: The URL, a header or an option cannot be used.
        """
        return cls(name, Remote(url, headers or {}, sse=True), options)

    @classmethod
    def from_json(cls, name: str, path: str | Path, **options: Unpack[ServerOptions]) -> Self:
        """A server from the `mcpServers` file that desktop clients and editors keep.

        The file is UTF-8 or UTF-16, and may have comments, trailing commas, and `servers` in place of `mcpServers`.
        `${NAME}`, `${env:NAME}`, `${NAME:-default}`, `${userHome}` and `${workspaceFolder}` are expanded. The workspace
        is the file's folder, or the parent of `.vscode` or `.cursor`. With no `type`, a URL that ends in `/sse` is SSE.

        Keys that restrict nothing, such as `description` and `autoApprove`, are ignored. Any unknown key is an error,
        so that no server starts without a restriction that you wrote. So are `envFile`, a disabled server, and listing
        a tool that the entry turns off.

        Args:
            name: The server's key in the file.
            path: The file. It says how to connect, and never which tools exist.
            **options: What to offer. `MCPServer` lists them.

        Raises:
            DefinitionError: The file cannot be read, has no such server, or asks for what Bramka does not do.
        """
        return cls(name, read_server(Path(path).expanduser(), name, options.get("tools") or ()), options)

    async def prompt(self, name: str, arguments: Mapping[str, str] | None = None) -> str:
        """Fetch a prompt, to start a run with. It is the caller's own input, so no lock or egress policy applies.

        Args:
            name: The server's name for the prompt.
            arguments: The prompt's arguments.

        Returns:
            The prompt's text.

        Raises:
            InvalidInput: The server refused the name or the arguments.
            SetupError: The server cannot be reached.
        """
        connector = Connector(self.name, self._transport, None, self._seconds)
        try:
            text, _ = await connector.query(lambda session: render_prompt(session, name, arguments or {}))
        finally:
            await connector.aclose()
        if not isinstance(text, str):
            raise InvalidInput(f"MCP server {self.name!r} refused the prompt {name!r}: {describe_failure(text)}.")
        return text

    async def list_tools(self, options: ListOptions) -> Listing:
        """The listed tools as the server defines them now. Raises `SetupError` if it cannot be reached."""
        # Agents share a connection, unless it was opened under another egress policy.
        key = options.egress.model_dump_json() if isinstance(self._transport, Remote) else ""
        if key not in self._open:
            connector = Connector(self.name, self._transport, options.egress, self._seconds)
            catalog = Catalog(connector, self._tools, self._prompts, self._errors_are_refusals)
            self._open[key] = catalog, self._resources.tools(connector)
        catalog, reads = self._open[key]
        listing = await catalog.list_tools(options)
        return replace(listing, tools=[*listing.tools, *reads])

    async def aclose(self) -> None:
        """Close the connections and stop the child process. The next use opens them again."""
        while self._open:
            await self._open.popitem()[1][0].connector.aclose()


def _problem(name: object, options: ServerOptions) -> str | None:
    tools, resources, prompts = options.get("tools", {}), options.get("resources", ()), options.get("prompts", {})
    timeout = options.get("connect_timeout", timedelta.max)
    if not isinstance(name, str) or not name.strip() or not name.isprintable() or len(name) > 128:
        return "a name is 1 to 128 printable characters"
    if unknown := options.keys() - ServerOptions.__optional_keys__:
        return f"there is no option {min(unknown)}="
    if not isinstance(tools, Mapping) or not all(isinstance(remote, str) for remote in tools):
        return 'tools= gives each tool its class, as in {"read": Risk.READ}'
    if not isinstance(resources, list | tuple) or not all(isinstance(uri, str) for uri in resources):
        return 'resources= is a list of URIs and URI templates, such as ["orders://{id}"]'
    if not isinstance(prompts, Mapping) or not all(map(is_text_mapping, prompts.values())):
        return 'prompts= gives each prompt its arguments, as in {"style": {"tone": "formal"}}'
    if not isinstance(timeout, timedelta) or timeout <= timedelta(0):
        return "connect_timeout must be a timedelta, above zero"
    if not isinstance(options.get("errors_are_refusals", False), bool):
        return "errors_are_refusals= must be True or False"
    if not isinstance(options.get("about", About()), About):
        return "about must be an About"
    return None
