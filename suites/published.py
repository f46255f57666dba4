"""Published figures: checking their names before a run, and putting the measured ones beside them after it."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from egoqa.api.loading import task_for
from egoqa.cache.keys import Json, digest
from egoqa.errors import EgoqaError
from egoqa.harness.core.settings import Settings
from egoqa.harness.core.task import typed
from egoqa.harness.data.splits import read_split, source_for
from egoqa.harness.report.comparison import comparison
from egoqa.harness.report.comparison_figures import Figure, Reading, Scope, advice, figures
from egoqa.harness.report.comparison_labels import rows_of, warnings_of
from egoqa.harness.report.comparison_paper import check_columns
from egoqa.harness.runs.record import Run
from egoqa.suites.files import Row, Suite

Done = Sequence[tuple[Row, Run]]

_RANGES = {"share": (1, "a fraction, as 0.489 for 48.9%"), "score": (5, "a score from 0 to 5")}


def check_figure_names(suite: Suite, rows: Sequence[Row]) -> None:
    """A mistyped name would show as a figure that was not measured, so it is refused."""
    for row in rows:
        if row.published:
            _check_published(row.published, _scope(row, [row]), f"{suite.file}: row {row.name}")
    if not (suite.columns or suite.cited):
        return
    scopes = _scopes_by_task(suite, rows)
    for name, by_task in suite.cited.items():
        for task, scope in scopes.items():
            _check_published(by_task[task], scope, f"{suite.file}: row {name}")
    # With --only, a column may be for a task that is not run.
    others = tuple(f"{row.task}:" for row in suite.rows if row.task not in scopes)
    check_columns([text for text in suite.columns if not text.startswith(others)], scopes)


def beside_published(suite: Suite, done: Done) -> list[Json]:
    """Each published figure with the measured one, which is over the row's own questions and all its seeds."""
    together = defaultdict(list)
    for row, run in done:
        if row.published:
            together[row.seedless_name, row.task, digest(row.published)].append((row, run))
    found = []
    for seeds in together.values():
        row = seeds[0][0]
        runs = [run for _, run in seeds]
        compared = comparison(runs, names=[r.name for r, _ in seeds], row_names=[row.seedless_name] * len(seeds))
        (summary,) = rows_of(compared)
        scope = _scope(row, [row])
        known = figures(replace(scope, measure=compared["measure"] or "accuracy"))
        about = {"row": summary["name"], "task": row.task, "note": row.note, "seeds": summary.get("seeds", [])}
        about |= warnings_of([summary])
        for name, value in row.published.items():
            figure = known[name]
            beside = _beside(name, value, figure, figure.read(summary))
            found.append(about | beside | {"published_for": _replaced(row, figure)})
    return [*_cited(suite, [row for row, _ in done]), *found]


def _cited(suite: Suite, rows: Sequence[Row]) -> list[Json]:
    scopes = _scopes_by_task(suite, rows) if suite.cited else {}
    not_run: Json = {"note": "", "seeds": [], "published_for": None, **warnings_of([])}
    return [
        {"row": row, "task": task, **not_run, **_beside(name, value, figures(scope)[name], Reading(None))}
        for row, by_task in suite.cited.items()
        for task, scope in scopes.items()
        for name, value in by_task[task].items()
    ]


def _beside(name: str, published: float, figure: Figure, measured: Reading) -> Json:
    about = {"figure": name, "label": figure.label, "unit": figure.unit, "published": published}
    return about | {"measured": measured.value, "interval": measured.interval, "questions": measured.questions}


def _check_published(published: Json, scope: Scope, where: str) -> None:
    known = figures(scope)
    for name, value in published.items():
        if name not in known:
            raise EgoqaError(f"{where}: there is no published figure {name!r}; {advice(name, known)}")
        top, expected = _RANGES.get(known[name].unit, (sys.float_info.max, "0 or more"))
        if not 0 <= value <= top:
            raise EgoqaError(f"{where}: published {name} = {value} must be {expected}")


def _judges(row: Row) -> list[str]:
    """Those that grade the row. Where they are fewer than the file has, its others keep their numbers."""
    unused = row.published_models[1 + len(row.judges) :]
    return [*row.judges, *(f"{judge} (not used)" for judge in unused)]


def _replaced(row: Row, figure: Figure) -> str | None:
    """The models that the figure was published for, where others were swapped in."""
    own_model, *own_judges = row.published_models
    behind = [(own_model, row.model)]
    behind += [(own, used) for own, used in zip(own_judges, row.judges, strict=False) if used == figure.judge]
    gone = [own for own, used in behind if own != used]
    return ", ".join(dict.fromkeys(gone)) or None


def _scopes_by_task(suite: Suite, rows: Sequence[Row]) -> dict[str, Scope]:
    one_of_each = {row.task: row for row in rows}
    return {task: _scope(row, [r for r in suite.rows if r.task == task]) for task, row in one_of_each.items()}


def _scope(row: Row, judged: Sequence[Row]) -> Scope:
    """The figures of the row's task, with the judges of the `judged` rows."""
    task, settings = task_for(Settings.parse(row.settings))
    types_by_domain = dict(task.question_types)
    if not types_by_domain:
        samples = read_split(task, source_for(task, settings), settings.split or task.splits[0])
        types = sorted({typed(task, sample).type or "none" for sample in samples})
        types_by_domain = {sample.domain: types for sample in samples}
    judges = list(dict.fromkeys(judge for other in judged for judge in _judges(other)))
    all_types = list(dict.fromkeys(kind for kinds in types_by_domain.values() for kind in kinds))
    return Scope(task.open_ended, list(types_by_domain), judges, all_types)
