"""Running the model's code in a sandbox of the run's own."""

import asyncio
import codecs
import os
import re
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Any

from bramka.core.base.data import clip
from bramka.core.base.errors import DefinitionError, InvalidInput, SetupError, ToolError
from bramka.core.base.risk import Risk
from bramka.core.definitions.about import About
from bramka.core.definitions.functions import tool
from bramka.core.definitions.toolkits import Listing, ListOptions, Toolkit
from bramka.core.definitions.tools import Tool, ToolContext, ToolOptions
from bramka.core.privacy.logs import logger
from bramka.store import sandboxes
from bramka.store.current import current_store
from bramka.store.store import retry_outages
from bramka.toolkits.invoke import invoke
from bramka.toolkits.sandbox import folders
from bramka.toolkits.sandbox.engine import READ_ONLY, WORK, Engine, Execution, Job, SandboxLimits
from bramka.toolkits.sandbox.monty import Monty
from bramka.toolkits.sandbox.paths import check_tree, relative_path
from bramka.toolkits.sandbox.text import as_utf8, is_text_file

MAX_INPUT_BYTES = 200_000_000
AT_ONCE = 4
"""Calls that one sandbox runs together on one worker. Each may take the whole memory limit."""

Input = Path | str | Callable[[ToolContext], Any]

_QUEUE = timedelta(seconds=60)
_OVERHEAD = timedelta(seconds=60)
_ERROR_LENGTH = 8_000
_OWN = About(credentials=[], uses=[], sends_data_out=False)


class Sandbox(Toolkit):
    """A place where the model runs Python with no network, no host files and none of the worker's variables.

    It gives the model `run_code` and, with `outputs`, `hand_out_file`. Each run has files of its own, which stay
    between calls. The default engine needs the extra `bramka[sandbox]`.

    The code reads `/inputs` and works in `/work`, whose files are kept in the store. The model gets what the code
    prints and the names of the files that it wrote. Variables, empty folders and links do not outlast a call, and a
    call that fails changes no file. A reset of the run does not roll the files back.

    A text file is one whose name ends in `.csv`, `.tsv`, `.tab`, `.psv`, `.txt`, `.log`, `.md`, `.json`, `.jsonl`,
    `.ndjson`, `.yaml` or `.yml`.

    `hand_out_file` needs no approval, and writes to a folder for the run under `outputs`, on the worker that takes the
    call. With several machines, use a shared volume. Sensitive values in a file are not masked. To send a file
    elsewhere, write a tool of your own that calls `await sandbox.read(ctx, path)`. During a call, the files are also in
    a private folder under the worker's `TMPDIR`, and the next worker there removes any that a killed one has left.

    Monty runs a subset of Python in a new process for each call. It has `csv`, `json`, `re`, `math`, `statistics`,
    `decimal`, `datetime`, `pathlib` and a few more modules, and no packages, `io`, `argparse` or `sys.exit`. A flaw in
    that interpreter would leave the code with the worker's rights. If the engine is missing or cannot start, the call
    does not run.

    Args:
        inputs: The read-only files in `/inputs`, by name. Each is a path, or a function of the `ToolContext`, sync or
            async, that gives bytes or text.
        outputs: The folder to which the model may hand out files. Only the worker's user can read them.
        encoding: The code page of a text file, such as a CSV, that is not Unicode. The code gets every text file as
            plain UTF-8. With `None` it gets the bytes as they are.
        limits: The time, memory and sizes that the code may use.
        engine: What isolates the code. By default it is Monty, and `Bubblewrap()` gives real CPython.
        per_turn: How many times a turn the model may run code.
        about: Its answers for `bramka check`.

    Raises:
        DefinitionError: An input's name leaves its folder, or an option has the wrong type.

    Example:
        ```python
        sandbox = Sandbox(inputs={"sales.csv": "exports/sales.csv"}, outputs="reports")
        ```
    """

    def __init__(
        self,
        *,
        inputs: Mapping[str, Input] | None = None,
        outputs: Path | str | None = None,
        encoding: str | None = "cp1252",
        limits: SandboxLimits | None = None,
        engine: Engine | None = None,
        per_turn: int = 50,
        about: About | None = None,
    ) -> None:
        self._limits, self._engine = limits or SandboxLimits(), engine or Monty()
        if not isinstance(self._limits, SandboxLimits) or not isinstance(self._engine, Engine):
            raise DefinitionError("Sandbox: limits= must be a SandboxLimits, and engine= a Bubblewrap().")
        self._inputs = {
            name: source if callable(source) else Path(source).absolute() for name, source in (inputs or {}).items()
        }
        try:
            check_tree(self._inputs)
        except InvalidInput as problem:
            raise DefinitionError(f"Sandbox: in inputs=, {problem}.") from None
        try:
            self._encoding = encoding and codecs.lookup(encoding).name
        except (LookupError, TypeError):
            raise DefinitionError('Sandbox: encoding= must name a code page, such as "cp1250".') from None
        self._outputs = None if outputs is None else Path(outputs).absolute()
        self._slots = asyncio.Semaphore(AT_ONCE)
        self.about = _OWN.but(reads_outside_text=bool(inputs)).overridden(about)
        self.options = ToolOptions(
            idempotent=True,
            per_turn=per_turn,
            timeout=self._limits.time + _QUEUE + _OVERHEAD,
            about=About(changes="the files in the run's sandbox", owner="the run"),
        )
        """For a tool that calls `execute`."""
        self._tools = self._define()

    async def list_tools(self, options: ListOptions) -> Listing:
        """The sandbox's tools. Raises `SetupError` if its engine is not installed."""
        await asyncio.to_thread(folders.sweep)
        if options.fresh:
            self._engine.check()
        return Listing(tools=self._tools)

    async def aclose(self) -> None:
        """Make the sandbox ready for another worker."""
        self._slots = asyncio.Semaphore(AT_ONCE)  # The next worker may have another event loop.

    async def read(self, ctx: ToolContext, path: str) -> bytes:
        """Read a file that this run's code wrote, so that a tool of yours can hand it out.

        Args:
            ctx: The context that your tool was given.
            path: The file's path in `/work`.

        Returns:
            The file's content.

        Raises:
            ToolError: The run has no such file.
        """
        content = await current_store().read(sandboxes.file, ctx.run, _work_path(path))
        if content is None:
            raise ToolError(f"The sandbox has no file {path!r} in /{WORK}.")
        return content

    async def execute(self, ctx: ToolContext, code: str, argv: Sequence[str], skill: Mapping[str, bytes]) -> str:
        """Run code on the run's files. They change only if it succeeds, so a failure is a `ToolError`."""
        store = current_store()
        before = await retry_outages(lambda: store.read(sandboxes.load, ctx.run))
        if before.call_id == ctx.idempotency_key:
            return before.answer
        try:
            async with asyncio.timeout(_QUEUE.total_seconds()):
                await (slots := self._slots).acquire()
        except TimeoutError:
            raise ToolError("The code did not run: this worker's sandboxes are all busy. Try again.") from None
        try:
            execution, notes = await self._run(ctx, code, argv, {WORK: before.files, "skill": skill})
        except (SetupError, OSError) as error:
            logger.warning("The sandbox cannot run code: %s", error)
            raise ToolError("The code did not run: the sandbox cannot start. The worker's log says why.") from None
        finally:
            slots.release()
        files = self._files(execution)
        written = [f"{path} ({len(body)} bytes)" for path, body in files.items() if before.files.get(path) != body]
        answer = (
            (execution.output.rstrip() or "[The code printed nothing.]")
            + (f"\n[Files written: {', '.join(sorted(written))}]" if written else "")
            + notes
        )
        save = sandboxes.save
        return await retry_outages(
            lambda: store.write_durably(save, ctx.run, before, ctx.idempotency_key, answer, files)
        )

    async def _run(
        self, ctx: ToolContext, code: str, argv: Sequence[str], given: dict[str, Mapping[str, bytes]]
    ) -> tuple[Execution, str]:
        """Also gives what the model must be told about the files."""
        given["inputs"] = {name: await _input(name, source, ctx) for name, source in self._inputs.items()}
        root = (held := ExitStack()).enter_context(folders.private_folder())
        try:
            notes = await asyncio.to_thread(self._write_folders, root, given)
            return await self._engine.run(Job(code, argv, root, self._limits)), notes
        finally:
            await asyncio.to_thread(held.close)

    def _write_folders(self, root: Path, given: Mapping[str, Mapping[str, bytes]]) -> str:
        notes = ""
        for folder in (WORK, *READ_ONLY):
            (root / folder).mkdir()
            for path, content in given[folder].items():
                source = self._inputs[path] if folder == "inputs" else None
                is_text = is_text_file(path) or (isinstance(source, Path) and is_text_file(source))
                if self._encoding and folder != WORK and is_text:
                    content, assumed = as_utf8(content, self._encoding)
                    notes += f"\n[/{folder}/{path} was not Unicode, and was read as {assumed}.]" if assumed else ""
                (root / folder / path).parent.mkdir(parents=True, exist_ok=True)
                (root / folder / path).write_bytes(content)
        return notes

    def _files(self, execution: Execution) -> Mapping[str, bytes]:
        error, files = execution.error, execution.files or {}
        if sum(map(len, files.values())) > self._limits.file_bytes:
            error = self._limits.too_many_bytes
        try:
            check_tree(files)
        except InvalidInput as problem:
            error = f"Its files cannot be kept: {problem}."
        if error is None:
            return files
        printed = execution.output.rstrip()
        printed = printed if len(printed) <= _ERROR_LENGTH else f"…{printed[-_ERROR_LENGTH:]}"
        raise ToolError(f"{printed}\n{clip(error, _ERROR_LENGTH)}\n[The code failed. No file was changed.]".lstrip())

    def _define(self) -> list[Tool]:
        async def run_code(ctx: ToolContext, code: str) -> str:
            return await self.execute(ctx, code, ["main.py"], {})

        async def hand_out_file(ctx: ToolContext, path: str) -> str:
            """Give the user a file that your code wrote. Until then, no file leaves the sandbox."""
            assert self._outputs
            # A workflow id is the caller's text, and gets reused.
            folder = f"{re.sub(r'[^A-Za-z0-9_-]', '_', ctx.workflow_id)[:80]}-{ctx.run[:8]}"
            target = Path(folder, _work_path(path))
            await asyncio.to_thread(_write_privately, self._outputs, target, await self.read(ctx, path))
            return f"Handed out as {self._outputs / target}"

        inputs = ", ".join(f"/inputs/{name}" for name in self._inputs)
        run_code.__doc__ = (
            f"Run Python in a sandbox with no network, and get what it prints. {self._engine.language} "
            f"Files in the working folder, /{WORK}, stay between calls; variables do not. "
            f"A call has {self._limits.time.total_seconds():g} seconds."
        ) + (f" These files can be read: {inputs}" if inputs else "")
        tools: list[Tool] = [tool(Risk.REVERSIBLE, **self.options)(run_code)]
        if self._outputs:
            about = About(changes=f"the run's own folder in {self._outputs}"[:200], owner="the run")
            tools.append(tool(Risk.REVERSIBLE, idempotent=True, about=about)(hand_out_file))
        return tools


def _work_path(path: str) -> str:
    try:
        return relative_path(path.removeprefix(f"/{WORK}/"))
    except InvalidInput as problem:
        raise ToolError(f"Only a file in /{WORK} can be handed out: {problem}.") from None


async def _input(name: str, source: Path | Callable[[ToolContext], Any], ctx: ToolContext) -> bytes:
    try:
        content = await (invoke(source, ctx) if callable(source) else asyncio.to_thread(_read_input, source))
        content = content.removeprefix("\ufeff").encode() if isinstance(content, str) else bytes(memoryview(content))
    except ToolError:
        raise
    except Exception as error:
        raise ToolError(f"The code did not run: reading the input {name} raised {type(error).__name__}.") from None
    if len(content) > MAX_INPUT_BYTES:
        raise ToolError(f"The code did not run: the input {name} is over {MAX_INPUT_BYTES} bytes.")
    return content


def _read_input(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(min(path.stat().st_size, MAX_INPUT_BYTES) + 1)


def _write_privately(outputs: Path, path: Path, content: bytes) -> None:
    """Only the worker's user can read it, and sees the old file or the new one, never a part."""
    try:
        for folder in reversed(path.parents):
            (outputs / folder).mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=outputs / path.parent, prefix=".partial-") as partial:
            Path(partial, "file").touch(0o600)
            Path(partial, "file").write_bytes(content)
            os.replace(Path(partial, "file"), outputs / path)
    except OSError as error:
        raise ToolError(f"The file was not handed out: {error.strerror}.") from None
