"""A method and its options for each question type, from a routes file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.core.options import assignment
from egoqa.harness.core.settings import Settings
from egoqa.harness.core.task import Task
from egoqa.harness.methods.base import Method, Route
from egoqa.harness.methods.options import Loader, TableOption, make_method, options_of, plain_options

ROUTED_SETTINGS = ("frames_by", "max_frames", "fps", "timestamps", "answer_by")


@dataclass(frozen=True)
class Routes(TableOption):
    """The content of a routes file."""

    routes: tuple[Route, ...]
    default: Route

    @classmethod
    def parse(cls, table: Json, origin: str, load: Loader) -> Self:
        if table.keys() - {"routes"} != {"default"} or not isinstance(listed := table.get("routes", []), list):
            raise EgoqaError(f"{origin}: needs a [default] table, and may have [[routes]] and nothing else")
        routes: list[Route] = []
        for number, entry in enumerate([*listed, table["default"]], 1):
            where = f"route {number}" if number <= len(listed) else "[default]"
            try:
                route = _route(entry, load)
            except EgoqaError as error:
                raise EgoqaError(f"{origin}: {where}: {error}") from None
            if bool(route.domain or route.type) != (number <= len(listed)):
                raise EgoqaError(f"{origin}: {where}: each route names a domain or a type, and [default] neither")
            if any(earlier.takes(route.domain or "", route.type) for earlier in routes):
                raise EgoqaError(f"{origin}: {where}: an earlier route takes all of its questions")
            routes.append(route)
        return cls(tuple(routes[:-1]), routes[-1])

    def to_json(self) -> Json:
        listed = {"routes": [*map(_table, self.routes)]} if self.routes else {}
        return {"default": _table(self.default), **listed}


@dataclass
class Router(Method):
    """Hands each group to the first route that takes it."""

    routes: Routes

    def __post_init__(self) -> None:
        self.uses_support = any(route.method.uses_support for route in self.all_routes())
        self.uses_pool = any(route.method.uses_pool for route in self.all_routes())

    def all_routes(self) -> Sequence[Route]:
        return [*self.routes.routes, self.routes.default]

    def models(self) -> Sequence[str]:
        return [model for route in self.all_routes() for model in route.method.models()]

    def check_run(self, task: Task, settings: Settings) -> None:
        for route in self.all_routes():
            route.method.check_run(task, route.over(settings))
            # The run's records would name it. --video none may still switch the choice of frames off.
            idle = route.method.idle_settings(task, route.over(settings)).keys() - {"frames_by"}
            if odd := idle & route.settings.keys():
                raise EgoqaError(f"{min(odd)} does nothing in the route to {route.name}")

    def ignored_settings(self) -> Sequence[str]:
        return [*set.intersection(*({*route.method.ignored_settings()} for route in self.all_routes()))]

    def idle_settings(self, task: Task, settings: Settings) -> dict[str, str]:
        first, *others = (route.method.idle_settings(task, route.over(settings)) for route in self.all_routes())
        return {name: reason for name, reason in first.items() if all(name in other for other in others)}


def _route(table: Any, load: Loader) -> Route:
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
    settings = {name: given.given[name] for name in ROUTED_SETTINGS if name in given.given}
    method = make_method(given.method, given.method_option, load)
    details = ", ".join([*options_of(method), *(assignment(*setting) for setting in settings.items())])
    label = f"{given.method} ({details})" if details else given.method
    return Route(method, given.method, settings, table.get("domain"), table.get("type"), label)


def _table(route: Route) -> Json:
    table = {"domain": route.domain, "type": route.type, "method": route.name, **route.settings}
    return {name: value for name, value in (table | {"method_option": plain_options(route.method)}).items() if value}
