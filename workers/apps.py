"""Loading a user's agents from a file or a module."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from bramka.core.base.errors import DefinitionError
from bramka.core.definitions.agent import Agent
from bramka.core.definitions.sub_agents import with_sub_agents


@dataclass(frozen=True)
class App:
    agents: list[Agent]
    lock_path: Path
    """Where its `bramka.lock` is, or would be: beside it."""


def load(target: str) -> App:
    """A file can import its neighbours, as under `python app.py`."""
    is_file = target.lower().endswith(".py") or Path(target).name != target
    with _located():
        module = _from_file(Path(target).expanduser()) if is_file else _from_name(target)
    agents = list(dict.fromkeys(value for value in vars(module).values() if isinstance(value, Agent)))
    agents = with_sub_agents(agents)
    if not agents:
        raise DefinitionError(f"{target} defines no Agent at its top level.")
    return App(agents, Path(module.__file__ or "app.py").resolve().with_name("bramka.lock"))


@contextmanager
def _located() -> Iterator[None]:
    """A bad definition is one line that says where it is. The user's own errors keep their traceback."""
    try:
        yield
    except DefinitionError as error:
        places = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        raise DefinitionError(f"{places[-1].filename}:{places[-1].lineno}: {error}" if places else str(error)) from None


def _from_file(path: Path) -> ModuleType:
    name = path.stem if path.stem not in sys.modules else f"bramka_app_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path) if path.is_file() else None
    if spec is None or spec.loader is None:
        raise DefinitionError(f"There is no Python file {path}.")
    sys.path.insert(0, str(path.resolve().parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _from_name(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.replace("-", "_").split(".")):
        raise DefinitionError(f"{name!r} is neither a file, such as app.py, nor a module, such as shop.agents.")
    sys.path.insert(0, str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise DefinitionError(f"There is no module {name!r}. Give a file such as app.py, or a module.") from None
