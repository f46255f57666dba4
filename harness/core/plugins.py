"""Finding tasks, methods and providers by name, and reporting mistakes in those that users wrote."""

import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from egoqa.errors import EgoqaError

Trust = Sequence[str | type]
"""The `module:object` names that a run folder may import, or the classes that they stand for."""

_user_packages: set[str] = set()  # the top-level names of the modules that plug-ins came from


@dataclass(frozen=True)
class Registry:
    """A table of `module:object` names, imported on use, and the entry points in `egoqa.<kind>s`."""

    kind: str
    built_in: Mapping[str, str]

    def names(self) -> list[str]:
        return [*self.built_in, *sorted(self._installed().keys() - self.built_in.keys())]

    def load(self, name: str) -> Any:
        if ":" in name:
            import_from_here()
            target = name
        elif not (target := self.built_in.get(name) or self._installed().get(name, "")):
            known = ", ".join(self.names())
            raise EgoqaError(f"unknown {self.kind} {name!r}; choose from {known}, or name your own as module:object")
        module, _, attribute = target.partition(":")
        if module.endswith(".py") and os.path.isfile(module):
            raise EgoqaError(f"{target}: name the module and not its file, as in {Path(module).stem}:{attribute}")
        note_user_code(module)
        try:
            with reporting_user_mistakes():
                found = getattr(import_module(module), attribute)
        except (ImportError, AttributeError, ValueError, TypeError) as error:
            raise EgoqaError(f"cannot load the {self.kind} {target}: {error}") from None
        except SyntaxError as error:
            raise EgoqaError(f"{error.filename}, line {error.lineno}: SyntaxError: {error.msg}") from None
        note_user_code(getattr(found, "__module__", module))
        return found

    def load_trusted(self, name: str, trust: Trust, origin: str = "this run") -> Any:
        """A run folder or a routes file may be someone else's, so a name in it is not enough to import a module."""
        for kind in trust:
            if isinstance(kind, type) and name == f"{kind.__module__}:{kind.__name__}":
                note_user_code(kind.__module__)
                return kind
        if ":" in name and name not in trust:
            raise EgoqaError(f"{origin} uses the {self.kind} {name}. To import that code, pass --trust {name}")
        return self.load(name)

    def _installed(self) -> dict[str, str]:
        from importlib.metadata import entry_points

        return {point.name: point.value for point in entry_points(group=f"egoqa.{self.kind}s")}


def import_from_here() -> None:
    """Last on the path, so that a user's file cannot shadow a library."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())


@contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """The folder takes the place of the current one, and its modules that of any with their names."""
    tops = {file.relative_to(folder).parts[0].removesuffix(".py") for file in folder.rglob("*.py")}
    path, bytecode = sys.path, sys.dont_write_bytecode

    def taken_out() -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in [*sys.modules] if name.partition(".")[0] in tops}

    earlier = taken_out()
    sys.path, sys.dont_write_bytecode = [str(folder), *(one for one in path if one not in ("", os.getcwd()))], True
    try:
        with chdir(folder):
            yield
    finally:
        taken_out()
        sys.modules.update(earlier)
        sys.path, sys.dont_write_bytecode = path, bytecode


def note_user_code(module: str) -> None:
    """From now on, an exception that passes through this module's package is reported as the user's mistake."""
    _user_packages.update({module.partition(".")[0]} - {"egoqa"})


@contextmanager
def reporting_user_mistakes() -> Iterator[None]:
    """Turns an exception in a plug-in into a message with the plug-in's file and line. Also works as a decorator."""
    try:
        yield
    except EgoqaError:
        raise
    except (Exception, SystemExit) as error:
        frames = list(traceback.walk_tb(error.__traceback__))
        # Only code that egoqa called counts, so the search starts behind the first frame of egoqa.
        packages = [str(frame.f_globals.get("__name__")).partition(".")[0] for frame, _ in frames]
        first = packages.index("egoqa")
        own = [place for place, name in zip(frames[first:], packages[first:], strict=True) if name in _user_packages]
        if not own:
            raise
        frame, line = own[-1]
        where = f"{frame.f_code.co_filename}, line {line}, in {frame.f_code.co_name}"
        raise EgoqaError(f"{where}: {type(error).__name__}: {error}") from error


def mistake(function: Callable[..., Any], message: str) -> EgoqaError:
    """An error for a plug-in's function that returned the wrong thing, naming where it is defined."""
    code = inspect.unwrap(function).__code__
    return EgoqaError(f"{code.co_filename}, line {code.co_firstlineno}: `{code.co_name}` {message}")
