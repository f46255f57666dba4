import csv
import io
import json
import math
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from egoqa.errors import EgoqaError
from egoqa.harness.report.formats import plain, render, show
from egoqa.harness.report.table import Cell, Table, count, number, percent, span

SCORES = Table(
    "Accuracy",
    ["Domain", "n", "Accuracy", "Gap"],
    [["surgery", count(1283), percent(0.512), number(-0.25)], ["animal", count(9), percent(None), number(math.nan)]],
    ["Four replies were unparsed."],
)


def everywhere(text: str) -> Table:
    return Table(text, [text, "n"], [[text, Cell(None, text)]], [text])


def shown(table: Table) -> str:
    out = io.StringIO()
    show([table], out)
    return out.getvalue()


@pytest.fixture(autouse=True)
def narrow_terminal(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("COLUMNS", "80")
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)


def test_json_holds_values_and_no_nan() -> None:
    [table] = json.loads(render([SCORES], "json"))
    assert table["rows"] == [["surgery", 1283, 0.512, -0.25], ["animal", 9, None, None]]
    assert (table["title"], table["columns"], table["notes"]) == (SCORES.title, SCORES.columns, SCORES.notes)


def test_csv_holds_values() -> None:
    one = "Accuracy\nDomain,n,Accuracy,Gap\nsurgery,1283,0.512,-0.25\nanimal,9,,\nFour replies were unparsed.\n"
    assert render([SCORES, SCORES], "csv") == one + "\n" + one


@pytest.mark.parametrize(
    "text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "\r=1", "\n=1", "＝1", "a;=1", '"=1']
)
@pytest.mark.parametrize("separator", ",;")
def test_csv_never_holds_a_formula(text: str, separator: str) -> None:
    rows = csv.reader(io.StringIO(render([everywhere(text)], "csv")), delimiter=separator)
    assert [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@＝"))] == []


def test_csv_keeps_negative_numbers_written_as_text() -> None:
    assert render([Table("", ["Gap"], [["-0.5"], ["-3%"]])], "csv") == "Gap\n-0.5\n-3%\n"


def test_markdown_aligns_numbers() -> None:
    assert "| :--- | ---: | ---: | ---: |\n| surgery | 1,283 | 51.2% | -0.25 |" in render([SCORES], "markdown")


MARKUP = [*"\\`*_[]()<>|~#&!-+=:.1a \n", "<b>", "&amp;", "---", "1. ", "http://a.b", "![a](b)", "__a__"]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(MARKUP), min_size=1, max_size=8).map("".join).filter(str.strip))
def test_markdown_reads_back_as_the_same_text(text: str) -> None:
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(render([everywhere(text)], "markdown"))
    inline = [[(child.type, child.content) for child in token.children] for token in tokens if token.children]
    same = [("text", text.replace("\n", " ").strip())]
    assert inline == [same, same, [("text", "n")], same, same, same]


def test_latex_uses_booktabs() -> None:
    expected = (
        "\\begin{tabular}{lrrr}\n\\toprule\nDomain & n & Accuracy & Gap \\\\\n\\midrule\nsurgery & 1,283 & 51.2\\% &"
    )
    assert expected in render([SCORES], "latex")


@pytest.mark.parametrize(
    ("text", "escaped"),
    [
        ("a&b%c$d#e_f{g}", r"a\&b\%c\$d\#e\_f\{g\}"),
        ("\\input ~^", r"\textbackslash{}input \textasciitilde{}\textasciicircum{}"),
        ("[1] <*>", r"{[}1{]} \textless{}{*}\textgreater{}"),
        ("1 ± 2 → 3", r"1 $\pm$ 2 $\rightarrow$ 3"),
        ("--limit\n\n5", "-{}-limit  5"),
    ],
)
def test_latex_escapes_every_place(text: str, escaped: str) -> None:
    assert render([everywhere(text)], "latex").count(escaped) == 5


def test_a_half_rounds_up_whatever_the_floats_last_bits() -> None:
    assert [percent(share).text for share in (5 / 16, 0.3125 - 1e-16, 0.2835, 0)] == ["31.3%", "31.3%", "28.4%", "0.0%"]
    assert (span([5 / 16, 9 / 16]), span([1.125, 2.675], share=False)) == ("31.3 to 56.3%", "1.13 to 2.68")


def test_the_best_is_bold_and_the_second_underlined(monkeypatch: pytest.MonkeyPatch) -> None:
    table = Table("", ["Run", "Score"], [["a", Cell(2, "2", "best")], ["b", Cell(1, "1", "second")]])
    assert "| a | **2** |\n| b | <ins>1</ins> |" in render([table], "markdown")
    assert "a & \\textbf{2} \\\\\nb & \\underline{1}" in render([table], "latex")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "\x1b[1m2\x1b[0m" in shown(table) and "\x1b[4m1\x1b[0m" in shown(table)


def test_a_long_latex_table_continues_with_one_label_and_one_set_of_notes() -> None:
    text = render([Table("Long", ["n"], [[count(n)] for n in range(70)], ["A note."], "tab:long")], "latex")
    assert [text.count(part) for part in ("{Long}", "{Long (continued)}", "{tab:long}", "A note.")] == [1, 2, 1, 1]
    assert all(f"\n{n} \\\\" in text for n in range(70))


def test_a_label_cannot_hold_latex() -> None:
    with pytest.raises(EgoqaError, match="only letters"):
        render([Table("", ["n"], [], label="a}\\input{b")], "latex")


def test_show_is_compact_with_numbers_on_the_right() -> None:
    assert shown(SCORES).splitlines() == [
        "Accuracy",
        "Domain       n  Accuracy    Gap",
        "─" * 31,
        "surgery  1,283     51.2%  -0.25",
        "animal       9         -    nan",
        "Four replies were unparsed.",
    ]


@pytest.mark.parametrize("columns", [10, 40, 80])
def test_show_splits_a_wide_table_and_cuts_nothing(columns: int, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("COLUMNS", str(columns))
    headers = [f"Header{index}" for index in range(10)]
    cells = [Cell(index, f"4{index}.0% ± 3.{index}") for index in range(10)]
    text = shown(Table("", ["Run", *headers], [["zero-shot", *cells]]))
    assert all(text.count(part) == 1 for part in [*headers, *(cell.text for cell in cells)])
    assert text.count("zero-shot") == text.count("Run") > 1
    assert max(map(len, text.splitlines())) <= max(columns, 22)


def test_a_split_table_repeats_every_key_column() -> None:
    headers = [f"Header{index}" for index in range(12)]
    text = shown(Table("", ["Run", "Domain", *headers], [["rd", "animal", *map(count, range(12))]], keys=2))
    assert text.count("rd   animal") == text.count("Run") == 2


def test_show_wraps_long_text_between_words() -> None:
    words = [f"word{index}" for index in range(40)]
    text = shown(Table("", ["Setting", "Value"], [["prompt", " ".join(words)]]))
    assert text.split()[-40:] == words
    assert max(map(len, text.splitlines())) <= 80


def test_show_prints_text_as_text() -> None:
    assert shown(everywhere("[red]:smile:\x1b[2J")).count("[red]:smile:\\x1b[2J") == 5


def test_show_survives_an_ascii_stream_and_no_rows() -> None:
    out = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    show([everywhere("a ± b"), Table("Empty", ["Run"], [])], out)
    out.seek(0)
    text = out.read()
    assert text.count("a \\xb1 b") == 5 and "Empty\nRun" in text


def test_plain() -> None:
    assert plain("a\x1b[0m\r\x9b\u202e\ud800\tb\né → 猫") == "a\\x1b[0m\\r\\x9b\\u202e\\ud800\\tb\né → 猫"


def test_importing_needs_neither_rich_nor_numpy() -> None:
    code = (
        "import sys, egoqa.harness.parsing, egoqa.harness.report.formats, egoqa.harness.report.stats;"
        "sys.exit(bool({'rich', 'numpy'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
