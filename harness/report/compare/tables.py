"""A comparison as tables. Scores and tests have a line for each of its rows, and the others one for each run."""

import re
from collections.abc import Sequence
from dataclasses import replace
from string import ascii_lowercase

from egoqa.harness.core.chat import Phase
from egoqa.harness.core.plural import counted
from egoqa.harness.report.compare import ablation
from egoqa.harness.report.compare.comparison import Caveats, Comparison, Entry, judges_in
from egoqa.harness.report.compare.names import DIGESTS
from egoqa.harness.report.compare.pairs import Pair, PairTest
from egoqa.harness.report.formats import fits
from egoqa.harness.report.measures import GOOD_SIM, Measure
from egoqa.harness.report.run_tables import (
    EVIDENCE_NOTE,
    alerts,
    baselines_note,
    bullets,
    dialogue_note,
    evidence_columns,
    status_columns,
    unknown_prices,
)
from egoqa.harness.report.table import (
    NOTHING,
    Cell,
    Cells,
    Column,
    Detail,
    Table,
    count,
    count_range,
    dollars,
    duration,
    memory,
    number,
    percent,
)
from egoqa.harness.report.usage import TOKEN_KINDS

WINS_NOTE = f"A run wins a question when its Sim is at least {GOOD_SIM} and above every other run's."
_FEW_ROWS = 3  # whose pairs all fit on the screen
_SHORT_NAME = len("zero-shot")  # a number in its place would save too little
_TEST_COLUMNS = ["Gap", "95% interval", "p", "Verdict"]


def comparison_tables(compared: Comparison, brief: bool = False) -> list[Table]:
    """The first table has the scores, and the remarks that a reader must know. With `brief`, those come last."""
    remarks = [*dialogue_notes(compared), *compared.remarks, *compared.run_remarks()]
    if brief:
        return _screen(compared, remarks)
    first, *rest = [
        *score_tables(compared),
        *pair_tables(compared, compared.pairs),
        *agreement_tables(compared),
        *group_test_tables(compared),
        *beyond_blind_tables(compared),
        *per_run_tables(compared),
    ]
    return [replace(first, notes=[*first.notes, *remarks]), *rest]


def _screen(compared: Comparison, remarks: list[str]) -> list[Table]:
    """Names that are too long for a table are given once, beside the costs, and the others use their numbers."""
    rows, spent = compared.rows, [row.amounts() for row in compared.rows]
    columns: list[Column] = [
        (header, [_tokens([one.tokens[kind] for kind in kinds]) for one in spent])
        for header, kinds in (("Tokens in", ["input"]), ("Out", ["output", "thinking"]))
    ]
    columns.append(("Dollars", [dollars(one.usd) for one in spent]))
    costs = _table("Tokens and cost" + ", per seed" * compared.has_folds, rows, columns)
    scores = [table.brief() for table in score_tables(compared)]
    tested = [pair for pair in compared.pairs if len(rows) <= _FEW_ROWS or pair.against == compared.baseline]
    if others := len(compared.pairs) - len(tested):
        remarks.append(f"--details has the tests of {counted(others, 'more pair')}. p is corrected for those too.")
    pairs = [*pair_tables(compared, tested), *agreement_tables(compared)]
    pairs = [table.brief(without=("Differs in", "Fixed", "Broken")) for table in pairs]
    tables = [*scores, *pairs, costs]
    if max(len(row.label) for row in rows) > _SHORT_NAME and not all(map(fits, [*scores, *pairs])):
        marks = {row.label: row.caveats.marked(f"#{number}", 0) for number, row in enumerate(rows, 1)}
        tables = [_keyed(costs, ["Run"], [[f"#{number} {label}"] for number, label in enumerate(marks, 1)])]
        tables += [_keyed(table, ["Run"], [[mark] for mark in marks.values()]) for table in scores]
        tables += [_keyed(t, t.columns[:2], [[marks[label] for label in row[:2]] for row in t.texts]) for t in pairs]
    remarks += compared.each_once(lambda row: alerts(row.summary, None), rows)
    remarks += [text for run in compared.runs for text in unknown_prices(run.summary.expenses)]
    return [*tables, Table.of_text(notes=bullets(remarks))] if remarks else tables


def _keyed(table: Table, headers: list[str], keys: list[Cells]) -> Table:
    """With other cells to tell its rows apart."""
    old = table.keys if table.keys > 1 else len(headers)
    rows = [[*key, *row[old:]] for key, row in zip(keys, table.rows, strict=True)]
    return replace(table, columns=[*headers, *table.columns[old:]], rows=rows, keys=len(headers))


def _tokens(counts: Sequence[float | None]) -> Cell:
    return count(None if None in counts else round(sum(filter(None, counts))))


def dialogue_notes(compared: Comparison) -> list[str]:
    lent = [row.name for row in compared.rows if row.run.header.dialogues_from]  # all their seeds have the same ones
    single = [row.name for row in compared.rows if row.run.dialogues and (not row.seeds or row.name in lent)]
    return [dialogue_note(bool(lent), single)] if single and compared.measure else []


def score_tables(compared: Comparison) -> list[Table]:
    if not (tested := compared.measure):
        return []
    if not compared.open_ended and len(compared.measures) == 1:
        return [_by_group(compared, tested, tested.label)]
    by_group = [_by_group(compared, tested, f"{tested.label} by {compared.by}")] if len(compared.groups) > 1 else []
    return [_all_scores(compared), *_judges(compared), *by_group]


def pair_tables(compared: Comparison, pairs: Sequence[Pair]) -> list[Table]:
    """The tests over all questions, with a line for each pair that has one."""
    tested = [(pair, pair.test) for pair in pairs if pair.test]
    if not (tested and (measure := compared.measure)):
        return []
    cells, reasons = _test_cells(measure, [test for _, test in tested])
    apart = [", ".join(ablation.differs_in(*map(compared.choices.__getitem__, (p.run, p.against)))) for p, _ in tested]
    named = ["Differs in"] if ablation.option_names(compared.choices) and len(tested) > 1 else []
    rows: list[Cells] = [
        [*_labels(compared, pair), *[how][: len(named)], *shown, count(len(test.fixed)), count(len(test.broken))]
        for (pair, test), how, shown in zip(tested, apart, cells, strict=True)
    ]
    scope = f"Questions tested: {count_range([test.questions for _, test in tested])}, clustered by source video."
    about = [scope, *_method_notes(compared, measure, len(tested)), *_fixed_notes(compared, measure)]
    notes = [*reasons, *map(Detail, about)]
    columns = ["Run", "Against", *named, *_TEST_COLUMNS, "Fixed", "Broken"]
    return [Table(f"Paired tests: {measure.label}", columns, rows, notes, keys=2)]


def agreement_tables(compared: Comparison) -> list[Table]:
    """For the pairs that cannot be tested."""
    rows: list[Cells] = [[*_labels(compared, p), percent(p.agreement)] for p in compared.pairs if not p.test]
    note = f"Of {compared.questions:,} questions. Replies without an answer never count as the same."
    return [Table("Agreement", ["Run", "Against", "Same answer"], rows, [note])] if rows else []


def group_tests(compared: Comparison) -> list[tuple[Pair, str, PairTest]]:
    """The tests within each domain, or whatever else the scores are grouped by."""
    return [(pair, group, test) for pair in compared.pairs for group, test in pair.groups.items() if test]


def group_test_tables(compared: Comparison) -> list[Table]:
    if not ((tested := group_tests(compared)) and (measure := compared.measure)):
        return []
    cells, reasons = _test_cells(measure, [test for _, _, test in tested])
    rows: list[Cells] = [
        [" vs ".join(_labels(compared, pair)), group, count(test.questions), *shown]
        for (pair, group, test), shown in zip(tested, cells, strict=True)
    ]
    notes = [*reasons, "n is the number of questions.", *_method_notes(compared, measure, len(tested))]
    columns = ["Runs", compared.by.title(), "n", *_TEST_COLUMNS]
    return [Table(f"Paired tests by {compared.by}: {measure.label}", columns, rows, notes, keys=2)]


def beyond_blind_tables(compared: Comparison) -> list[Table]:
    """The scores where the blind baselines fail, and then the tests there."""
    if not ((found := compared.beyond_blind) and (measure := compared.measure)):
        return []
    rows: list[Cells] = [
        [compared.row(name).label, measure.scale.cell(score.mean), measure.scale.span(score.interval)]
        for name, score in found.runs.items()
    ]
    solved = "; ".join(f"{name} gives away {questions:,}" for name, questions in found.solved.items())
    notes = [f"{found.questions:,} of the {compared.questions:,} questions. Without seeing the video, {solved}."]
    if found.ruled:
        notes.append("A rule gives a question away if it picks the right option alone, or with one other.")
    scores = Table("Where the blind baselines fail", ["Run", measure.label, "95% interval"], rows, notes)
    tests = pair_tables(compared, compared.pairs_beyond_blind)
    return [scores, *(replace(table, title=f"{table.title}, where the blind baselines fail") for table in tests)]


def per_run_tables(compared: Comparison, with_costs: bool = True) -> list[Table]:
    costs = [_costs(compared)] if with_costs else []
    return [*_evidence(compared.runs), *costs, _replies(compared.runs), *_differences(compared)]


def deviation_notes(compared: Comparison, subject: str = "SD") -> list[str]:
    """What the standard deviations are over, if there are any."""
    over = {"seeds" if row.seeds else "shuffles of the options" for row in compared.rows if row.std() is not None}
    if len(over) > 1:
        return [f"{subject} is over seeds where a row has several, and otherwise over shuffles of the options."]
    return [f"{subject} is over {what}." for what in over]


def ablation_table(
    title: str,
    rows: Sequence[Entry],
    choices: ablation.Choices,
    columns: Sequence[Column],
    notes: Sequence[str],
    cited: Sequence[str] = (),
) -> Table:
    """With a column for each option that varies, which the rows' names then leave out. `cited` rows come first."""
    if not (options := ablation.option_names(choices)):
        return Table.by_columns(title, [("Run", [*cited, *(row.label for row in rows)]), *columns], notes)
    left = [(ablation.without_options(r.name, options, choices[r.name]), r.run.header.settings["method"]) for r in rows]
    names = [f"{method} {name}".strip() if re.match(r"$|[#+(]|\S+=", name) else name for name, method in left]
    classes = [re.sub(r"(^| )[\w.]+:(?=[A-Z]\w*( |$))", r"\1", name) for name in names]
    names = classes if len({*classes}) == len({*names}) else names
    alike = len({len(row.seeds) for row in rows}) == 1
    labels = [row.caveats.marked(name, 0 if alike else len(row.seeds)) for row, name in zip(rows, names, strict=True)]
    chosen = [*({} for _ in cited), *(choices[row.name] for row in rows)]
    keys: list[Column] = [(name.replace("_", " "), ablation.option_cells(name, chosen)) for name in options]
    if cited or len({*labels}) > 1 or rows[0].caveats != Caveats():
        keys.insert(0, ("Run", [*cited, *labels]))
    seeds = [f"Each row is the mean of {len(rows[0].seeds)} seeds."] if alike and rows[0].seeds else []
    return Table.by_columns(title, [*keys, *columns], [*seeds, *notes], keys=len(keys))


def _table(title: str, entries: Sequence[Entry], columns: Sequence[Column], notes: Sequence[str] = ()) -> Table:
    return Table.by_columns(title, [("Run", [entry.label for entry in entries]), *columns], notes)


def _by_group(compared: Comparison, measure: Measure, title: str) -> Table:
    rows, notes = compared.rows, [_clustering(compared), *compared.mean_notes, *deviation_notes(compared)]
    groups = compared.groups if len(compared.groups) > 1 else []
    means = {group: [row.mean(measure, group) for row in rows] for group in groups}
    columns: list[Column] = [
        (group, [measure.scale.cell(mean.mean) for mean in found]) for group, found in means.items()
    ]
    if groups:
        # A judge may leave out other questions in each run.
        sizes = {group: [m.questions for m in found if m.questions is not None] for group, found in means.items()}
        notes.insert(1, Detail(f"Questions scored: {', '.join(f'{g} {count_range(n)}' for g, n in sizes.items())}."))
    if base := next((row.summary.baselines for row in rows if row.summary.baselines), None):
        notes.append(baselines_note(base))
    columns += _score_columns(rows, measure, "Overall", with_interval=True)
    return ablation_table(title, rows, compared.choices, columns, notes)


def _all_scores(compared: Comparison) -> Table:
    rows, first = compared.rows, next(iter(compared.measures.values()))
    notes = [_clustering(compared), *compared.notes_on(first), *deviation_notes(compared)]
    columns: list[Column] = []
    for measure in compared.measures.values():
        if not measure.judge:
            columns += _score_columns(rows, measure, measure.header, with_interval=measure.preference > 0)
    if rows[0].won is not None:
        columns.append(("Wins", [count(len(row.won or ())) for row in rows]))
        notes.append(Detail(WINS_NOTE))
    return ablation_table("Scores", rows, compared.choices, columns, notes)


def _judges(compared: Comparison) -> list[Table]:
    rows, tables = compared.rows, []
    notes = [Detail("Unreadable verdicts and failed calls are left out."), *deviation_notes(compared)]
    for name, judge in judges_in(rows).items():
        verdicts = [row.summary.verdicts.get(name) for row in rows]
        columns = [
            *(_score_columns(rows, judge.accuracy, "Accuracy", with_interval=True) if judge.accuracy else []),
            *_score_columns(rows, judge.score, judge.score_header, with_interval=not judge.accuracy),
            ("Questions", [count(row.mean(judge.score).questions or 0) for row in rows]),
            ("Left out", [count(v.status["unreadable"] + v.status["error"]) if v else NOTHING for v in verdicts]),
        ]
        own = [*judge.scale_notes, *compared.notes_on(judge.score)]
        tables.append(ablation_table(f"Judge {name}", rows, compared.choices, columns, [*own, *notes]))
    return tables


def _score_columns(rows: Sequence[Entry], measure: Measure, header: str, with_interval: bool) -> list[Column]:
    """The mean, its standard deviation where any row has one, and its interval."""
    means, spreads = [row.mean(measure) for row in rows], [row.std(measure) for row in rows]
    columns: list[Column] = [(header, [measure.scale.cell(mean.mean) for mean in means])]
    if any(spread is not None for spread in spreads):
        columns.append(("SD", [measure.scale.cell(spread) for spread in spreads]))
    if with_interval:
        columns.append(("95% interval", [measure.scale.span(mean.interval) for mean in means]))
    return columns


def _clustering(compared: Comparison) -> str:
    questions, videos = counted(compared.questions, "question"), compared.runs[0].summary.overall.videos
    return f"{questions}; intervals are clustered by source video ({videos})."


def _labels(compared: Comparison, pair: Pair) -> list[str]:
    return [compared.row(name).label for name in (pair.run, pair.against)]


def _test_cells(measure: Measure, tests: Sequence[PairTest]) -> tuple[list[Cells], list[str]]:
    """Each test's cells, and the footnotes of the verdicts that seem to disagree with their intervals."""
    reasons = dict.fromkeys(test.why for test in tests if test.why)
    marks = {why: f"({letter})" for why, letter in zip(reasons, ascii_lowercase, strict=False)}
    cells: list[Cells] = [
        [
            Cell(test.difference, measure.scale.gap(test.difference)),
            " to ".join(map(measure.scale.gap, test.interval or [])) or "-",
            Cell(test.p_holm, "<0.001" if test.p_holm < 0.001 else number(test.p_holm, 3).text),
            f"{test.verdict} {marks[test.why]}" if test.why else test.verdict,
        ]
        for test in tests
    ]
    return cells, [f"{mark} {why}" for why, mark in marks.items()]


def _method_notes(compared: Comparison, measure: Measure, tests: int) -> list[str]:
    notes = ["The gap is in points." if measure.scale.in_percent else "The gap is in points of the score."]
    if tests > 1:
        notes.append(f"p and the verdicts are Holm-corrected for these {tests} comparisons; the intervals are not.")
    if len(compared.rows) > ablation.ALL_PAIRS_UP_TO:
        others = any(pair.against != compared.baseline for pair in compared.pairs)
        also = ", and rows that differ in one option against each other" if others else ""
        notes.append(f"Each row is tested against {compared.baseline}{also}. --baseline chooses another row.")
    if compared.has_folds:
        notes.append("A row's seeds are tested as one, by each question's mean. The result holds for these seeds.")
    return notes


def _fixed_notes(compared: Comparison, measure: Measure) -> list[str]:
    if measure.scale.gives_credit:
        return ["Fixed and broken count only full credit as right."]
    if measure.scale.right_from is not None:
        return [f"Fixed and broken count a {measure.label} of {measure.scale.right_from} or more as right."]
    if measure.scale.graded:
        return [f"Fixed and broken count more than {measure.scale.top / 2:g} as right."]
    if deviation_notes(compared):
        return ["Fixed and broken count a question as right if it is right in most shuffles or seeds."]
    return []


def _evidence(runs: Sequence[Entry]) -> list[Table]:
    known = [run for run in runs if run.summary.evidence]
    columns = evidence_columns([rate for run in known if (rate := run.summary.evidence)])
    return [_table("Evidence", known, columns, [EVIDENCE_NOTE])] if known else []


def _costs(compared: Comparison) -> Table:
    spent = [run.summary.expenses for run in compared.runs]
    columns = {kind.title(): [count(one.tokens[kind]) for one in spent] for kind in TOKEN_KINDS}
    columns["Dollars"] = [dollars(one.usd) for one in spent]
    columns["Time"] = [duration(one.seconds) for one in spent]
    columns["Memory"] = [memory(one.peak_memory) for one in spent]
    for name in ("Cached", "Thinking", "Memory"):
        if not any(cell.value for cell in columns[name]):
            del columns[name]
    notes = ["Input includes cached. Time adds up the calls as they were first made."]
    if any(run.all_questions != compared.questions for run in compared.runs):
        notes.append("These are for whole runs, not only for the questions that are compared.")
    if any(Phase.JUDGE in one.phases for one in spent):
        notes.append("Judges' calls are included.")
    return _table("Tokens and cost", compared.runs, list(columns.items()), notes)


def _replies(runs: Sequence[Entry]) -> Table:
    with_readings = any(Phase.READING in run.summary.endings for run in runs)
    return _table("Replies", runs, status_columns([run.scores() for run in runs], with_readings))


def _differences(compared: Comparison) -> list[Table]:
    differing = compared.differences
    columns = [(name.replace("_", " "), [value or "-" for value in values]) for name, values in differing.items()]
    digests = " and ".join(name.replace("_", " ") for name in DIGESTS if name in differing)
    notes = [f"{digests.capitalize()} are shown as digests of what run.json holds."] if digests else []
    return [_table("Settings that differ", compared.runs, columns, notes)] if differing else []
