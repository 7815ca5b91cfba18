"""What the sandbox needs from whatever isolates the code."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from pydantic import Field

from bramka.core.base.data import Strict

WORK = "work"
READ_ONLY = ("inputs", "skill")


class SandboxLimits(Strict):
    """What the code in a `Sandbox` may use. Meeting a limit gives the model an error result that names it.

    A run also keeps at most 500 files, whose paths have at most 200 bytes and 8 levels, and no colon or backslash.
    `file_bytes`, and each input, can be at most 200,000,000. A sandbox runs four calls at once on each worker, and
    another waits for up to a minute, so allow for four times `memory_bytes`.

    Attributes:
        time: For one call, by the wall clock. At most an hour.
        memory_bytes: For one call.
        output_bytes: What one call may print.
        file_bytes: All the files that a run keeps.
    """

    time: timedelta = Field(default=timedelta(seconds=20), gt=timedelta(0), le=timedelta(hours=1))
    memory_bytes: int = Field(default=512_000_000, ge=32_000_000)
    output_bytes: int = Field(default=200_000, gt=0, le=10_000_000)
    file_bytes: int = Field(default=20_000_000, gt=0, le=200_000_000)

    @property
    def out_of_time(self) -> str:
        """What the model is told at the limit `time`."""
        return f"The code was stopped at the time limit of {self.time.total_seconds():g} seconds."

    @property
    def out_of_memory(self) -> str:
        """What the model is told at the limit `memory_bytes`."""
        return f"The code was stopped at the memory limit of {self.memory_bytes} bytes."

    @property
    def too_much_output(self) -> str:
        """What the model is told at the limit `output_bytes`."""
        return f"The code was stopped at the limit of {self.output_bytes} bytes of printed output. Write a file."

    @property
    def too_many_bytes(self) -> str:
        """What the model is told at the limit `file_bytes`."""
        return f"The files are over the limit of {self.file_bytes} bytes."


@dataclass(frozen=True)
class Job:
    code: str
    argv: Sequence[str]
    root: Path
    """A temporary folder. Each of its folders, `WORK` and the `READ_ONLY` ones, is at the sandbox's root."""
    limits: SandboxLimits


@dataclass(frozen=True)
class Execution:
    output: str
    error: str | None = None
    files: Mapping[str, bytes] | None = None
    """All that is in `WORK` afterwards, if the code succeeded. The code chose the paths."""


class Engine(ABC):
    language: str
    """Tells the model what it can write."""

    @abstractmethod
    def check(self) -> None:
        """Raises `SetupError` if the engine is missing."""

    @abstractmethod
    async def run(self, job: Job) -> Execution:
        """Raises `SetupError` if the code could not be started. Leaves no process behind, even if cancelled."""
