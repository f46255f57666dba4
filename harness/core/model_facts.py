"""What is known about hosted models: model_facts.toml, with the user's own file laid over it."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import date
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, ValidationError, convert

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.core.files import read_table, user_path

VARIABLE = "EGOQA_MODELS"

Level = Literal["none", "minimal", "low", "medium", "high"]
Resolution = Literal["default", "low", "medium", "high"]
Positive = Annotated[int, Meta(gt=0)]
Factor = Annotated[float, Meta(gt=0, lt=1e6)]


class Bounds(Struct, frozen=True, forbid_unknown_fields=True):
    """A service scales a frame down until it is within all of these."""

    longest: Positive | None = None
    shortest: Positive | None = None
    pixels: Positive | None = None


@dataclass(frozen=True)
class ModelFacts:
    """A limit of None is unknown, and left to the server."""

    # The defaults of our options
    max_tokens: Positive = 8192
    temperature: float | None = None
    thinking: Level | None = None

    # What it takes
    takes_temperature: bool = True
    temperature_in_key: bool = False  # it takes none, but a protocol's stays in the key, under which replies are cached
    takes_history: bool = True  # earlier turns of the model that we write out
    levels: tuple[Level, ...] = ("none", "minimal", "low", "medium", "high")
    service_thinking: Level | None = None  # how much it thinks when the request does not say
    thinking_budget: bool = False  # takes a number of tokens in place of a level
    resolutions: tuple[Resolution, ...] = ("low", "medium", "high")
    logprobs: bool = True
    top_logprobs: Positive = 20  # how many of the likeliest tokens it lists
    flex: bool = False
    calls_at_once: Positive | None = None  # further calls would only wait at the server, and time out
    remark: str | None = None  # for each run, after the model's name

    # Limits of one request
    context: Positive | None = None
    output_in_context: bool = False
    refuses_long_prompts: bool = False  # its server is known to cut none, so that is not checked
    request_bytes: Positive | None = None
    images: Positive | None = None

    # A frame's tokens are a flat number, or a base and a number for each 512-pixel tile, or else go by its patches.
    frame_tokens: Mapping[Resolution, Positive] = field(default_factory=dict)
    tile_tokens: tuple[Positive, Positive] | None = None
    patch: Positive = 32
    patch_tokens: Factor = 1.0
    least_frame_tokens: Positive = 1  # the service scales a smaller frame up
    image_surcharge: Factor = 1.0  # an image is billed as this many times the tokens that it takes up
    keeps: Mapping[Resolution, Bounds] = field(default_factory=dict)
    compress: bool = False  # send a heavy frame as a smaller JPEG
    uploads: bool = False  # a frame can be uploaded once, and referred to

    # Shared prefixes: the service caches them by itself, or in context caches, or where a request marks them.
    cache: Literal["automatic", "context", "breakpoint", "cache_control"] = "automatic"
    cache_minimum: Positive = 1024  # tokens
    cache_seconds: Positive = 300  # how long an unused prefix stays
    cache_bytes: Positive | None = None
    storage: Mapping[date, Annotated[float, Meta(ge=0, lt=1e6)]] = field(default_factory=dict)  # by first day
    batch_tokens: Positive | None = None  # how many a first-tier account may queue

    price_list: str | None = None  # the provider's id in genai-prices
    priced_as_on: date | None = None  # the last day on which that list is right for this name
    shutdown: Annotated[str, Meta(pattern=r"^\d{4}-\d\d(-\d\d)?$")] | None = None
    successor: str | None = None
    answered_by: str | None = None  # the service answers this name with another model

    def storage_rate(self, day: date) -> float | None:
        """Dollars for a million tokens kept for an hour in a context cache."""
        since = [first for first in self.storage if first <= day]
        return self.storage[max(since)] if since else None


class _FactsFile(Struct, forbid_unknown_fields=True):
    checked: date | None = None
    listed: list[str] = []
    model: list[Json] = []


@dataclass(frozen=True)
class ModelCatalogue:
    checked: date | None  # the day of the built-in facts
    listed: tuple[str, ...]
    entries: tuple[tuple[re.Pattern[str], Json], ...]
    _found: dict[str, ModelFacts] = field(default_factory=dict)

    def facts(self, model: str) -> ModelFacts:
        if model not in self._found:
            facts = self._layered(model)
            if other := facts.answered_by:
                facts = replace(self._layered(f"{model.partition('/')[0]}/{other}"), answered_by=other)
            self._found[model] = facts
        return self._found[model]

    def _layered(self, model: str) -> ModelFacts:
        values: Json = {}
        for pattern, entry in self.entries:
            if pattern.match(model.lower()):
                values |= entry | {"keeps": values.get("keeps", {}) | entry.get("keeps", {})}
        return convert(values, ModelFacts)


def catalogue() -> ModelCatalogue:
    own = os.environ.get(VARIABLE)
    return _catalogue(Path(__file__).with_suffix(".toml"), *([user_path(own).absolute()] if own else []))


def facts_of(model: str) -> ModelFacts:
    """`model` is `provider/name`."""
    return catalogue().facts(model)


@cache
def _catalogue(*paths: Path) -> ModelCatalogue:
    files: list[_FactsFile] = []
    entries: list[tuple[re.Pattern[str], Json]] = []
    for path in paths:
        try:
            files.append(convert(read_table(path), _FactsFile))
            entries += map(_entry, files[-1].model)
        except (ValidationError, re.error) as error:
            raise EgoqaError(f"{path}: {error}") from None
    return ModelCatalogue(files[0].checked, tuple(name for file in files for name in file.listed), tuple(entries))


def _entry(table: Json) -> tuple[re.Pattern[str], Json]:
    kinds = {fact.name: fact.type for fact in fields(ModelFacts)}
    if not isinstance(pattern := table.pop("match", None), str):
        raise ValidationError("each [[model]] needs `match`, a regular expression for provider/name")
    if unknown := table.keys() - kinds.keys():
        raise ValidationError(f"{pattern}: unknown fact {min(unknown)!r}; choose from {', '.join(kinds)}")
    # TOML has no null.
    values = {name: None if value is False and kinds[name] is not bool else value for name, value in table.items()}
    try:
        convert(values, ModelFacts)
    except ValidationError as error:
        raise ValidationError(f"{pattern}: {error}") from None
    return re.compile(pattern), values
