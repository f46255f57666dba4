"""One table as a paper has it: chosen columns, with the best score in bold and the second best underlined."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from egoqa.errors import EgoqaError
from egoqa.harness.report.compare.comparison import Caveats, Comparison
from egoqa.harness.report.compare.figures import Figure, Reading, Scope, advice, figures, group_figures, shown
from egoqa.harness.report.compare.tables import deviation_notes
from egoqa.harness.report.table import Cell, Column, Rank, Table, count_range, points

_RANKS: tuple[Rank, ...] = ("best", "second")
Cited = Mapping[str, Mapping[str, Mapping[str, float]]]
"""Rows that were not run: by name and then by task, their published figures."""


@dataclass(frozen=True)
class Layout:
    """What the user chose for the table."""

    columns: Sequence[str] = ()  # each as [TASK:]NAME[=HEADER]; none means the scores
    caption: str = ""
    label: str = ""
    std_apart: bool = False  # deviations get columns of their own, for formats that hold one number in a cell


@dataclass(frozen=True)
class _Column:
    task: str
    figure: Figure
    header: str
    readings: dict[str, Reading] = field(default_factory=dict)  # by the row's name


def check_columns(columns: Sequence[str], scopes: Mapping[str, Scope]) -> None:
    """`scopes` are by task."""
    for text in columns:
        if not _named(text, scopes):
            known = dict.fromkeys(name for scope in scopes.values() for name in ["domains", *figures(scope)])
            asked = text.partition("=")[0]
            if ":" in asked:
                known = dict.fromkeys(f"{task}:{name}" for task, scope in scopes.items() for name in figures(scope))
            raise EgoqaError(f"there is no column {asked!r}; {advice(asked, known)}")


def paper_table(comparisons: Mapping[str, Comparison], layout: Layout, cited: Cited | None = None) -> Table:
    """`comparisons` are by task. Rows of the same name in several of them are joined into one."""
    cited = cited or {}
    scopes = {task: Scope.of(compared) for task, compared in comparisons.items()}
    asked = layout.columns or [f"{task}:{name}" for task, found in comparisons.items() for name in _usual(found)]
    columns = _told_apart([column for text in asked for column in _named(text, scopes)])
    columns = [_filled(column, comparisons[column.task], cited) for column in columns]
    alike = defaultdict(list)
    for row in (row for compared in comparisons.values() for row in compared.rows):
        alike[row.name].append(row)
    # A row has the warnings that it has in any task.
    joined = [replace(rows[0], caveats=Caveats.worst(row.caveats for row in rows)) for rows in alike.values()]
    labels = {name: f"{name}†" for name in cited} | {row.name: row.label for row in joined}
    ranked = [*cited, *(row.name for row in joined if row.caveats.complete and not row.caveats.trained_on)]
    cells = [part for column in columns for part in _cells(column, list(labels), ranked, layout.std_apart)]
    notes = _notes(comparisons, columns, layout)
    if absent := [text for text in asked if not _named(text, scopes)]:
        notes.append(f"Left out, as these runs do not have them: {', '.join(absent)}.")
    if cited:
        notes.append("† As published, not measured here.")
    return replace(Table.by_columns(layout.caption, [("Run", [*labels.values()]), *cells], notes), label=layout.label)


def _usual(compared: Comparison) -> list[str]:
    if not compared.open_ended:
        return ["domains", "overall"] if len(compared.groups) > 1 else ["accuracy"]
    accuracy, *others = Scope.of(compared).measures
    return [accuracy.name, *(measure.name for measure in others if measure.judge or measure.name in compared.measures)]


def _named(text: str, scopes: Mapping[str, Scope]) -> list[_Column]:
    """The columns that `[TASK:]NAME[=HEADER]` stands for. Without a task, there is one for each task that has it."""
    asked, _, header = text.partition("=")
    found = []
    for task, scope in scopes.items():
        name = asked.removeprefix(f"{task}:")
        if name == "domains":
            found += [_Column(task, figure, figure.label) for figure in group_figures(scope)]
        elif figure := figures(scope).get(name):
            found.append(_Column(task, figure, header or figure.label))
    return found


def _told_apart(columns: Sequence[_Column]) -> list[_Column]:
    """Where headers repeat, each says its task or its judge."""
    uses = Counter(column.header for column in columns)
    several_tasks = len({column.task for column in columns}) > 1

    def header(column: _Column) -> str:
        owner = column.task if several_tasks else column.figure.judge
        return f"{column.header} ({owner})" if owner and uses[column.header] > 1 else column.header

    return [replace(column, header=header(column)) for column in columns]


def _filled(column: _Column, compared: Comparison, cited: Cited) -> _Column:
    known, wanted, readings = figures(Scope.of(compared)), column.figure.name, {}
    for row, by_task in cited.items():
        # A figure may be published under another of its names, such as "overall".
        published = {known[name].name: value for name, value in by_task.get(column.task, {}).items() if name in known}
        readings[row] = Reading(published.get(wanted), published.get("std") if wanted == "accuracy" else None)
    return replace(column, readings=readings | {row.name: column.figure.read(row) for row in compared.rows})


def _cells(column: _Column, rows: list[str], ranked: list[str], std_apart: bool) -> list[Column]:
    """The column's header and cells, and those of its deviations if they stand apart."""
    figure = column.figure
    readings = {name: column.readings.get(name, Reading()) for name in rows}

    def text(value: float | None) -> str:
        if value is None:
            return "-"
        return points(value) if figure.unit == "share" else shown(value, figure.unit).text

    # Scores that read the same are ranked the same.
    rivals = [float(text(value)) for name in ranked if (value := readings[name].value) is not None and figure.measure]
    ranks = dict(zip(sorted(set(rivals), reverse=True), _RANKS, strict=False)) if len(rivals) > 1 else {}
    cells = []
    for name, (value, std, *_) in readings.items():
        rank = ranks.get(float(text(value))) if ranks and name in ranked and value is not None else None
        cells.append(Cell(value, text(value) if std is None or std_apart else f"{text(value)} ± {text(std)}", rank))
    deviations = [Cell(reading.std, text(reading.std)) for reading in readings.values()]
    if std_apart and any(cell.value is not None for cell in deviations):
        return [(column.header, cells), (f"{column.header} SD", deviations)]
    return [(column.header, cells)]


def _notes(comparisons: Mapping[str, Comparison], columns: Sequence[_Column], layout: Layout) -> list[str]:
    notes = []
    if not layout.std_apart:
        notes.append(_legend(columns))
    if sizes := _sizes(columns):
        notes.append(f"Questions scored: {sizes}.")
    if any(reading.std is not None for column in columns for reading in column.readings.values()):
        subject = "SD" if layout.std_apart else "The standard deviation (±)"
        notes += [note for compared in comparisons.values() for note in deviation_notes(compared, subject)]
    costs = [column.figure for column in columns if column.figure.unit in ("tokens", "dollars", "seconds")]
    for figure in costs:
        if figure.answering:
            notes.append("The costs of answering leave out building the dialogues, and the judges.")
        else:
            notes.append("Costs are those of one whole run, with any dialogues and judges.")
    if any(figure.unit == "seconds" for figure in costs):
        notes.append("Time adds up the calls as they were first made.")
    notes += [remark for compared in comparisons.values() for remark in compared.remarks]
    return list(dict.fromkeys(filter(None, notes)))


def _legend(columns: Sequence[_Column]) -> str:
    sentences = []
    if any(column.figure.unit == "share" for column in columns):
        scales = [column.figure.measure.scale for column in columns if column.figure.measure]
        tops = " or ".join(dict.fromkeys(f"0 to {scale.top:g}" for scale in scales if not scale.in_percent))
        sentences.append("Scores are in percent" + (f", but for a judge's score of {tops}." if tops else "."))
    if any(column.figure.measure and len(column.readings) > 1 for column in columns):
        sentences.append("The best score is in bold and the second best underlined, which is not a test.")
    return " ".join(sentences)


def _sizes(columns: Sequence[_Column]) -> str:
    """Such as "957", or "animal 183; Overall 957"."""
    by_size: dict[str, list[str]] = {}
    for column in columns:
        if counts := [reading.questions for reading in column.readings.values() if reading.questions is not None]:
            by_size.setdefault(count_range(counts), []).append(column.header)
    if len(by_size) == 1:
        return next(iter(by_size))
    return "; ".join(f"{size} for {', '.join(headers)}" for size, headers in by_size.items())
