"""The shipped suites, and a suite's estimate and result, as tables."""

import math
from collections import defaultdict
from dataclasses import replace

from egoqa.cache.keys import Json
from egoqa.harness.core.options import flag
from egoqa.harness.core.plural import counted
from egoqa.harness.report.compare.paper import Layout, paper_table, shown
from egoqa.harness.report.compare.tables import comparison_tables
from egoqa.harness.report.run_tables import bullets
from egoqa.harness.report.table import NOTHING, Cell, Cells, Detail, Table, count, dollars, span
from egoqa.suites.files import Suite, read_suite, shipped
from egoqa.suites.running import SuiteResult


def shipped_table() -> Table:
    suites = sorted(map(read_suite, shipped()), key=_listing_order)
    rows: list[Cells] = [[suite.file.stem, suite.paper_table or "-", suite.title] for suite in suites]
    notes = ["RD is Murakawa and Tamaki, arXiv 2605.27885. QaEgo4D is Patel, Chitalia and Yang, arXiv 2504.04550."]
    return Table("Suites", ["Name", "Gives", "About"], rows, notes)


def estimate_tables(estimate: Json) -> list[Table]:
    several_tasks = len({row["task"] for row in estimate["rows"]}) > 1
    rows: list[Cells] = [
        [_estimated_name(row, several_tasks), *_amounts(row, row["hosted_usd"])] for row in estimate["rows"]
    ]
    total = "total without retired models" if estimate["retired"] else "total"
    total += " (at least)" if estimate["at_least"] else ""
    rows.append([total, *_amounts(estimate, estimate["usd_without_retired"])])
    notes = ["Only calls that are not in the cache; one that rows share is counted once. Local models bill nothing."]
    if estimate["at_least"]:
        notes.append("At least: later calls depend on replies that do not exist yet, so they are not counted.")
    notes += [f"{reason}." for reason in estimate["retired"].values()]
    if estimate["retired"]:
        notes.append("--successors swaps the successors in, and --swap OLD=NEW any other model.")
    if estimate["missing"]:
        notes.append(estimate["missing"])
    notes += [*estimate["remarks"], *estimate["assumptions"]]
    return [Table(f"Estimate: {estimate['title']}", ["Row", "Calls", "Input", "Output", "Billed"], rows, notes)]


def suite_tables(result: SuiteResult, brief: bool = False) -> list[Table]:
    own = [] if brief else _remarks(result)  # a table that is copied needs them, but a screen needs them only once
    tables = [
        replace(table, title=f"{task}: {table.title or 'Remarks'}") if len(result.comparisons) > 1 else table
        for task, compared in result.comparisons.items()
        for table in comparison_tables(replace(compared, remarks=own + compared.remarks), brief)
    ]
    if not brief:
        return [*tables, _published(result)] if result.published else tables
    tested = {"overall", *(compared.measure.name for compared in result.comparisons.values() if compared.measure)}
    if main := [one for one in result.published if one.name in tested] or result.published:
        tables.append(_published(replace(result, published=main)).brief())
    return [Table.of_text(result.plan.suite.title, bullets(_remarks(result))), *tables]


def suite_paper_table(result: SuiteResult, layout: Layout) -> Table:
    """The suite's own columns and title serve where the layout has none."""
    suite = result.plan.suite
    layout = replace(layout, columns=layout.columns or suite.columns, caption=layout.caption or suite.title)
    table = paper_table(result.comparisons, layout, suite.cited)
    return replace(table, notes=[*table.notes, *_remarks(result)])


def _listing_order(suite: Suite) -> tuple[str, float]:
    """By benchmark and then by the table's number. Suites that are from no paper come last."""
    benchmark = suite.file.stem.partition("-")[0]
    return benchmark, float(suite.paper_table.split()[-1]) if suite.paper_table else math.inf


def _estimated_name(row: Json, with_task: bool) -> str:
    marks = [row["task"]] if with_task else []
    if row["steps"]:
        marks.append(f"trains {counted(row['steps'], 'step')} first")
    elif row["trains"] and row["steps"] is None:
        marks.append("trains first")
    if row["retired"]:
        marks.append("retired judge" if row["tokens"] else "retired model")
    if row["at_least"]:
        marks.append("at least")
    return f"{row['name']} ({', '.join(marks)})" if marks else str(row["name"])


def _amounts(estimate: Json, usd: float | None) -> list[Cell]:
    if not (tokens := estimate["tokens"]):
        return [NOTHING] * 4
    return [
        count(estimate["calls"]),
        count(tokens["input"]),
        count(None if tokens["output"] is None else tokens["output"] + tokens["thinking"]),
        dollars(usd, known=estimate["known_hosted_usd"]),
    ]


def _published(result: SuiteResult) -> Table:
    figures = result.published
    several_tasks = len({one.task for one in figures}) > 1
    # A published share keeps the second decimal, if its paper gives one.
    digits = 1 if all(round(one.value, 3) == one.value for one in figures if one.figure.unit == "share") else 2
    rows: list[Cells] = [
        [
            one.caveats.marked(one.row, len(one.seeds)),
            *([one.task] if several_tasks else []),
            one.figure.label + ("*" if one.published_for else ""),
            shown(one.value, one.figure.unit, digits),
            NOTHING if one.measured.value is None else shown(one.measured.value, one.figure.unit, digits),
            span(one.measured.interval, one.figure.unit == "share"),
            NOTHING if one.measured.questions is None else count(one.measured.questions),
        ]
        for one in figures
    ]
    keys = ["Row", "Task", "Figure"] if several_tasks else ["Row", "Figure"]
    columns = [*keys, "Published", "Measured", "95% interval", "n"]
    return Table("Published and measured", columns, rows, _published_notes(result), keys=len(keys))


def _published_notes(result: SuiteResult) -> list[str]:
    suite = result.plan.suite
    notes = [f"The published figures are not egoqa's. {suite.source}".strip()]
    notes.append(Detail("n is the number of questions scored."))
    notes += dict.fromkeys(Detail(note) for compared in result.comparisons.values() for note in compared.mean_notes)
    if originals := dict.fromkeys(model for one in result.published for model in one.published_for):
        notes.append(f"* Published for {' or '.join(originals)}, and measured with another model in its place.")
    noted: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for one in result.published:
        if one.note:
            noted[one.note][one.row] = None
    notes += [f"{'; '.join(rows)}: {note}" for note, rows in noted.items()]
    return [*notes, *suite.notes, *map(Detail, _remarks(result))]


def _remarks(result: SuiteResult) -> list[str]:
    """What sets this result apart from the one that the suite's file describes."""
    changes = ", ".join(
        f"{flag(name)} {', '.join(value) if isinstance(value, list) else value}"
        for name, value in result.plan.overrides.items()
    )
    overridden = [f"Measured with settings that are not the suite's own: {changes}."] if changes else []
    return [*overridden, *result.plan.remarks]
