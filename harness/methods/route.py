"""A method and its options for each question type, from a routes file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.core.settings import Settings, assignment
from egoqa.harness.methods.base import Group, Method, Prefix
from egoqa.harness.methods.options import Loader, TableOption, make_method, options_of, plain_options
from egoqa.harness.prompting.prompter import Prompter

ROUTED_SETTINGS = ("frames_by", "max_frames", "fps", "timestamps", "answer_by")


@dataclass(frozen=True)
class Way:
    """How the questions of a domain and type are asked. None stands for any domain, or any type."""

    method: Method
    name: str = ""  # of the method, where a routes file named it
    settings: Json = field(default_factory=dict)  # laid over the run's
    domain: str | None = None
    type: str | None = None

    @classmethod
    def parse(cls, table: Any, load: Loader) -> Self:
        known = ("domain", "type", "method", "method_option", *ROUTED_SETTINGS)
        if not isinstance(table, dict) or "method" not in table:
            raise EgoqaError('it must be a table with a method, as in method = "rd"')
        if unknown := table.keys() - known:
            raise EgoqaError(f"unknown key {min(unknown)!r}; choose from {', '.join(known)}")
        if not all(isinstance(table.get(name, ""), str) for name in ("domain", "type")):
            raise EgoqaError("its domain and its type must each be one text")
        given = Settings.parse(table)
        if given.method == "route":
            raise EgoqaError("a route cannot lead to other routes")
        settings = {name: getattr(given, name) for name in ROUTED_SETTINGS if table.get(name) is not None}
        method = make_method(given.method, given.method_option, load)
        return cls(method, given.method, settings, table.get("domain"), table.get("type"))

    def to_json(self) -> Json:
        table = {"domain": self.domain, "type": self.type, "method": self.name, **self.settings}
        return {name: value for name, value in (table | {"method_option": plain_options(self.method)}).items() if value}

    @cached_property
    def label(self) -> str:
        details = [*options_of(self.method), *(assignment(*setting) for setting in self.settings.items())]
        return f"{self.name} ({', '.join(details)})" if self.name and details else self.name

    def takes(self, domain: str, type: str | None) -> bool:
        pairs = (self.domain, domain), (self.type, type or "")
        return all(own is None or own.casefold() == theirs.casefold() for own, theirs in pairs)

    def over(self, settings: Settings) -> Settings:
        return replace(settings, **self.settings)


@dataclass(frozen=True)
class Routes(TableOption):
    """The content of a routes file."""

    routes: tuple[Way, ...]
    default: Way

    @classmethod
    def parse(cls, table: Json, origin: str, load: Loader) -> Self:
        if table.keys() - {"routes"} != {"default"} or not isinstance(listed := table.get("routes", []), list):
            raise EgoqaError(f"{origin}: needs a [default] table, and may have [[routes]] and nothing else")
        ways: list[Way] = []
        for number, entry in enumerate([*listed, table["default"]], 1):
            where = f"route {number}" if number <= len(listed) else "[default]"
            try:
                way = Way.parse(entry, load)
            except EgoqaError as error:
                raise EgoqaError(f"{origin}: {where}: {error}") from None
            if bool(way.domain or way.type) != (number <= len(listed)):
                raise EgoqaError(f"{origin}: {where}: each route names a domain or a type, and [default] neither")
            if any(earlier.takes(way.domain or "", way.type) for earlier in ways):
                raise EgoqaError(f"{origin}: {where}: an earlier route takes all of its questions")
            ways.append(way)
        return cls(tuple(ways[:-1]), ways[-1])

    def to_json(self) -> Json:
        listed = {"routes": [way.to_json() for way in self.routes]} if self.routes else {}
        return {"default": self.default.to_json(), **listed}


@dataclass
class Route(Method):
    """Hands each group to the first route that takes it. The engine does that, through `ways_of`."""

    routes: Routes

    def __post_init__(self) -> None:
        methods = [way.method for way in ways_of(self)]
        self.uses_support = any(method.uses_support for method in methods)
        self.uses_pool = any(method.uses_pool for method in methods)

    def models(self) -> Sequence[str]:
        return [model for way in ways_of(self) for model in way.method.models()]

    def prepare(self, group: Group, prompts: Prompter) -> Prefix:
        raise EgoqaError("route cannot be used inside another method; name that method in the routes instead")


def ways_of(method: Method) -> list[Way]:
    """In the order in which they are tried. Any other method is a single way for all questions."""
    return [*method.routes.routes, method.routes.default] if isinstance(method, Route) else [Way(method)]
