"""From a suite file and a command's options to the rows to run, each with its folders."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from egoqa.cache.keys import Json, digest
from egoqa.errors import EgoqaError
from egoqa.harness.core.addresses import without_address
from egoqa.harness.core.files import user_path
from egoqa.harness.core.settings import Settings, changed_settings
from egoqa.harness.methods import METHODS
from egoqa.harness.methods.code import code_of
from egoqa.harness.methods.options import make_method, options_of
from egoqa.harness.models.naming import require_one_api
from egoqa.harness.prompting.templates import read_templates
from egoqa.harness.runs.layout import slug
from egoqa.suites import overriding
from egoqa.suites.files import read_suite
from egoqa.suites.naming import with_seedless_names
from egoqa.suites.published import check_figure_names
from egoqa.suites.suite import TRAINED_WITH, Row, Suite, short_name
from egoqa.suites.swapping import successors_of, swap_remarks, swapped


@dataclass(frozen=True)
class SuitePlan:
    suite: Suite  # with the command's options laid over all its rows
    rows: list[Row]  # those that are chosen
    given: Settings
    overrides: Json  # the options that make the result differ from the suite's own
    remarks: list[str]

    @property
    def folder(self) -> Path:
        return user_path(self.given.out) if self.given.out else Path("runs", self.suite.file.stem)

    def training_settings(self, row: Row) -> Json:
        """The arguments of `api.train`. Rows that ask for the same training share its folder."""
        wanted = {name: row.settings.get(name) for name in TRAINED_WITH} | (row.train or {})
        settings = {name: value for name, value in wanted.items() if value is not None}
        # The folder's name leaves out where things are, and a protocol that is the usual one.
        left_out = ["data", "support_data", "cache", "device"]
        if settings.get("protocol") == Settings().protocol:
            left_out.append("protocol")
        lasting = {name: value for name, value in settings.items() if name not in left_out}
        name = f"{slug(short_name(settings['model']))}-{digest(lasting)[:8]}"
        return settings | {"out": str(self.folder / "trained" / name)}

    def run_settings(self, row: Row) -> Json:
        """The arguments of `api.run`."""
        adapter = {} if row.train is None else {"adapter": self.training_settings(row)["out"]}
        return row.settings | adapter | {"out": str(self.folder / run_folder_name(row))}


def plan_suite(
    file: str | os.PathLike[str],
    *,
    swap: Mapping[str, str] | None = None,
    successors: bool = False,
    only: Sequence[str] = (),
    train_option: Mapping[str, object] | None = None,
    columns: Sequence[str] = (),
    **settings: Any,
) -> SuitePlan:
    suite, given = read_suite(file), Settings.parse(settings)
    names = [name.replace("-", "_") for name, value in settings.items() if value is not None and value != ()]
    overrides = {name: getattr(given, name) for name in names}
    training = overriding.training_options(train_option or {})
    swaps = (successors_of(suite.rows) if successors else {}) | dict(swap or {})
    rows = swapped(suite.rows, swaps)
    chosen = _chosen(suite.rows, rows, only)
    if given.base_url:
        require_one_api(rows[position].model for position in chosen)
    overriding.refuse_levelling(rows, [rows[position] for position in chosen], overrides, training)
    rows = with_seedless_names([overriding.overridden(row, overrides, training) for row in rows])
    to_run = [rows[position] for position in chosen]
    # The title becomes a caption, and may name a model.
    other_models = any(row.model != row.published_models[0] for row in to_run)
    title = f"{suite.title} (with other models swapped in)" if other_models else suite.title
    suite = replace(suite, title=title, rows=rows, columns=list(columns or suite.columns))
    check_figure_names(suite, to_run)
    shown = overriding.shown_overrides(to_run, given, overrides, training)
    remarks = [*swap_remarks(to_run, swaps), *overriding.idle_remarks(to_run, overrides, training)]
    return SuitePlan(suite, to_run, given, shown, remarks)


def run_folder_name(row: Row) -> str:
    """By the row's settings too, so that a trial with --limit does not stand in the way of the full run."""
    settings = Settings.parse(row.settings)
    recorded = changed_settings(settings.recorded())
    if settings.prompts:
        recorded["prompts"] = read_templates(user_path(settings.prompts))
    if settings.method_option or settings.method not in METHODS.built_in:
        method = make_method(settings.method, settings.method_option)
        if settings.method_option:  # with the content of any file among them
            recorded["method_option"] = options_of(method)
        if code := code_of(method):
            recorded["method_code"] = code
    if settings.reader:  # a run keeps its reader, which must have no part in a later command's score
        recorded["reader"] = without_address(settings.reader)
    if settings.skip_damaged:  # mended files make another run
        recorded["skip_damaged"] = True
    return f"{slug(row.task)}--{slug(row.name)}-{digest([recorded, row.train])[:6]}"


def _chosen(own: Sequence[Row], rows: Sequence[Row], only: Sequence[str]) -> list[int]:
    """The positions of the rows that --only names, by their names before or after a swap."""
    names = [f"{before.name}\n{after.name}".lower() for before, after in zip(own, rows, strict=True)]
    if unmatched := [text for text in only if not any(text.lower() in name for name in names)]:
        raise EgoqaError(f"--only {unmatched[0]} matches none of {', '.join(dict.fromkeys(r.name for r in rows))}")
    return [position for position, name in enumerate(names) if not only or any(text.lower() in name for text in only)]
