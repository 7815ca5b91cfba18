"""`bramka.lock`: outside definitions, by hash."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from bramka.core.errors import SetupError


class Lock(BaseModel):
    pins: dict[str, str]


def read_lock(path: Path) -> dict[str, str]:
    try:
        return Lock.model_validate_json(path.read_text(encoding="utf-8-sig")).pins
    except (OSError, UnicodeError, ValidationError):
        raise SetupError(f"Cannot read {path}. Write it again with `bramka pin`.") from None
