"""A benchmark's TOML file: its keys, and what is wrong with them."""

import os
import re
from collections import Counter
from typing import Any

from msgspec import Struct, convert

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.core.files import naming
from egoqa.harness.core.judging import Judging
from egoqa.harness.core.options import flag
from egoqa.harness.core.origin import Origin
from egoqa.harness.core.rules import Rules, Scoring
from egoqa.harness.core.settings import Settings
from egoqa.harness.data.cells import folded, one_or_more
from egoqa.harness.engine.resolving import checked_defaults
from egoqa.harness.prompting.templates import checked_templates
from egoqa.tasks.table.layout import TableLayout
from egoqa.tasks.table.rows import Kind

_WITH_PATHS = ("test", "support", "splits", "clips", "columns")
_ABSOLUTE = re.compile(r"(?:^|\|)\s*(?:[/\\~]|\w:[/\\])")


class Asking(Struct, frozen=True, forbid_unknown_fields=True):
    prompts: Json = {}
    defaults: Json = {}


class Paper(Asking, frozen=True):
    """What --protocol paper changes."""

    score: Json = {}  # these two are laid over the usual tables
    judge: Json = {}
    local: Asking = Asking()  # only for local models, and for training
    hosted: Asking = Asking()


class Definition(TableLayout, Struct, frozen=True):
    """docs/benchmark-files.md explains the keys."""

    summary: str = ""
    version: int = 1
    kind: Kind | None = None  # None is "choice" if any row has options, and else "open"
    how_to_obtain: str = ""
    rough_times: bool = False
    prediction_column: str | None = None
    sizes: dict[str, int] = {}  # by split, as published
    types: list[str] = []
    categories: dict[str, list[str]] = {}  # the types of each
    prompts: Json = {}
    defaults: Json = {}
    score: Scoring = Scoring()
    judge: Judging = Judging()
    paper: Paper | None = None
    source: Origin | None = None

    @property
    def split_names(self) -> tuple[str, ...]:
        """The first is the default, so the examples come last."""
        return tuple(sorted(self.splits, key=lambda name: name == self.support_split)) or ("test", "support")


def parse_definition(content: Json, file: object) -> Definition:
    """`file` is for messages."""
    if "file" in content:
        raise EgoqaError(f"{file}: unknown key `file`; name the questions with `test`")
    with naming(file):
        found = convert(content | {"file": os.path.basename(str(file))}, Definition)
    if misplaced := (found.splits.keys() - {"test", "support"}) & {*Definition.__struct_fields__}:
        raise EgoqaError(f"{file}: `{min(misplaced)}` is not a split; move it above [splits]")
    if unknown := {*found.sizes, content.get("support_split")} - {*found.split_names, None}:
        raise EgoqaError(f"{file}: there is no split {unknown.pop()}, only {', '.join(found.split_names)}")
    types = [folded(name) for names in found.categories.values() for name in names]
    if repeated := [name for name, uses in Counter(types).items() if uses > 1]:
        raise EgoqaError(f"{file}: [categories] has the type {repeated[0]} twice")
    return found


def paper_rules(content: Json, paper: Paper, file: object) -> Rules:
    with naming(file, "paper"):
        return convert({key: content.get(key, {}) | getattr(paper, key) for key in ("score", "judge")}, Rules)


def asking(table: Asking | Definition, file: object, key: str = "") -> tuple[dict[str, str], dict[str, Any]]:
    """The templates and the settings of one table of the file."""
    templates = checked_templates(table.prompts, f"{file}: [{key}prompts]")
    if "judge" in templates and "{case}" not in templates["judge"]:
        templates = {"judge_system": ""} | templates  # the usual one speaks of that JSON object
    try:
        settings = checked_defaults(table.defaults)
        # The file may be someone else's, so it names no other file and no code.
        if own := [name for name in settings if Settings.declared()[name].is_path or name == "task"]:
            raise EgoqaError(f"only the user can give {flag(own[0])}")
        if ":" in settings.get("method", ""):
            raise EgoqaError("only the user can give a method as module:object")
    except EgoqaError as error:
        raise EgoqaError(f"{file}: [{key}defaults]: {error}") from None
    return templates, settings


def as_recorded(content: Json) -> Json:
    """What a run keeps of the file: nothing to fetch, and no path that would name a folder of this machine."""
    kept = {key: value for key, value in content.items() if key not in ("source", "how_to_obtain")}
    return {key: _public(value) if key in _WITH_PATHS else value for key, value in kept.items()}


def _public(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _public(each) for key, each in value.items()}
    return None if any(_ABSOLUTE.search(str(text)) for text in one_or_more(value)) else value
