"""Declaring an option once, so that it is a flag, a key of suite files and an argument of the Python API."""

import json
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from enum import Flag, auto
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, Self

from egoqa.errors import EgoqaError


class Need(Flag):
    """What a run must have for an option to have an effect. An option whose need is not met is left out of the run."""

    NOTHING = 0
    CHOICES = auto()  # a multiple-choice task
    OPEN_ANSWERS = auto()
    FRAMES = auto()  # anything but --video none
    FRAMES_BY_QUESTION = auto()
    EXAMPLES = auto()  # a method that shows some
    DIALOGUES = auto()  # a method that builds them
    OWN_DIALOGUES = auto()  # they are not brought from another run
    PROVIDER = auto()  # a model whose provider has the option in `Provider.options`
    TEMPERATURE = auto()  # a model that heeds one. Only a protocol's is left out: the user's is refused


@dataclass
class Option:
    """An option's type, help and limits. As an attribute of an `Options` class, it gives the option's value."""

    kind: Any  # str, int, float or bool
    help: str
    default: Any = None
    _: KW_ONLY
    choices: tuple[str, ...] = ()
    least: float = 1
    most: float = math.inf
    many: bool = False
    metavar: str | None = None
    short: str | None = None
    heading: str = "Other options"  # in a long help. `-h` has only the "Common options"
    usual: str = ""  # the default in words, where `default` does not say it
    by_task: bool = False  # some shipped task has a default of its own
    needs: Need = Need.NOTHING
    # In the run. One that is not must not change any prompt. A function picks the part of a value that is recorded.
    recorded: bool | Callable[[Any], Any] = True
    of_model: bool = False  # it chooses the run's model or how that decodes, so it suits no other model
    personal: bool = False  # it spends money or sends data away, so only the user may give it, and no task
    name: str = ""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.default = name, () if self.many else self.default

    def __get__(self, values: object, owner: type) -> Any:
        return self.default  # a value that was set is in the instance, where Python looks first

    @property
    def is_path(self) -> bool:
        return self.metavar in ("DIR", "FILE", "RUN")

    def checked(self, value: Any) -> Any:
        if self.metavar == "NAME=VALUE" and isinstance(value, Mapping):
            value = [assignment(name, item) for name, item in value.items()]
        if self.many:
            return tuple(dict.fromkeys(map(self._single, value if isinstance(value, list | tuple) else [value])))
        return self._single(value)

    def _single(self, value: Any) -> Any:
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if self.kind is float and type(value) is int:
            value = float(value)
        if type(value) is not self.kind:
            expected = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}[self.kind]
            raise EgoqaError(f"{flag(self.name)} must be {expected}, not {value!r:.80}")
        if self.choices and value not in self.choices:
            raise EgoqaError(f"{flag(self.name)} must be one of {', '.join(self.choices)}, not {value!r}")
        if self.kind in (int, float) and not (self.least <= value <= self.most and math.isfinite(value)):
            bounds = f"at least {self.least}" if self.most == math.inf else f"from {self.least} to {self.most}"
            raise EgoqaError(f"{flag(self.name)} must be {bounds}, not {value}")
        return value


option: Callable[..., Any] = Option
"""Lets the attribute be annotated with the type of its value: `limit: int | None = option(int, "Only N.")`."""


class Include(NamedTuple):
    """Stands for all the options of another class. Its module must be quick to import, since `--help` imports it."""

    module: str
    name: str


class Options:
    """Base of the classes that declare options. An instance holds the values that were set, and never changes."""

    def __init__(self, **values: Any) -> None:
        vars(self).update(values)

    @classmethod
    @cache
    def declared(cls) -> dict[str, Option]:
        """By name, in the order of the class's body."""
        found: dict[str, Option] = {}
        for entry in (entry for kind in reversed(cls.__mro__) for entry in vars(kind).values()):
            if isinstance(entry, Include):
                found |= getattr(import_module(entry.module), entry.name).declared()
            elif isinstance(entry, Option):
                found[entry.name] = entry
        return found

    @classmethod
    def needing(cls, need: Need) -> list[str]:
        return [name for name, about in cls.declared().items() if need in about.needs]

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Check names, types and ranges. A name may have dashes. None and () mean that it is not given."""
        known = cls.declared()
        given = {n.replace("-", "_"): v for n, v in values.items() if not isinstance(v, tuple | None) or v}
        if unknown := sorted(given.keys() - known.keys()):
            raise EgoqaError(f"unknown setting {unknown[0]!r}; choose from {', '.join(known)}")
        return cls(**{name: known[name].checked(value) for name, value in given.items()})

    @classmethod
    def of(cls, other: "Options") -> Self:
        """The same values, to be read through this class's options."""
        return cls(**vars(other))

    def replace(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)

    def values(self) -> dict[str, Any]:
        """Of every option, set or not."""
        return {name: vars(self).get(name, about.default) for name, about in self.declared().items()}

    def recorded(self) -> dict[str, Any]:
        found = {}
        for name, value in self.values().items():
            if recorded := self.declared()[name].recorded:
                found[name] = recorded(value) if callable(recorded) else list(value) if type(value) is tuple else value
        return found

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{name} cannot be changed; `replace` gives a changed copy")


def flag(name: str, value: object = None) -> str:
    """The option as it is typed. A switch that is turned off begins with --no-."""
    return ("--no-" if value is False else "--") + name.replace("_", "-")


def assignment(name: str, value: object) -> str:
    """NAME=VALUE, with the value as JSON. Text that could not be mistaken for JSON goes without quotes."""
    if isinstance(value, str | os.PathLike):
        try:
            json.loads(value := os.fspath(value))
        except ValueError:
            return f"{name}={value}"
    try:
        return f"{name}={json.dumps(value, ensure_ascii=False)}"
    except TypeError:
        raise EgoqaError(f"the option {name} must be text, a number, true, false, a list or a table") from None
