"""The reader of tables, and what cells mean."""

import csv
import datetime
import tracemalloc
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from egoqa.errors import BadCell, EgoqaError
from egoqa.harness.data.cells import as_seconds, as_text, decimal_marks
from egoqa.harness.data.tables import read_data_table
from kit.tables import write_csv, write_xlsx

cells = st.text(" ,;\t\"'\n|=aé1", max_size=6).map(str.strip)


def read(path):
    return [{name: as_text(cell) for name, cell in row.cells.items()} for row in read_data_table(path, ["q"]).rows]


@settings(max_examples=60)
@given(st.lists(st.tuples(cells, cells).filter(any), max_size=4), st.sampled_from(",;\t"), st.booleans())
def test_no_cell_can_change_how_the_file_is_split(tmp_path_factory, rows, delimiter, quoted):
    quoting = csv.QUOTE_ALL if quoted else csv.QUOTE_MINIMAL
    path = write_csv(tmp_path_factory.getbasetemp() / "any.csv", [("q", "a"), *rows], delimiter, quoting=quoting)
    assert read(path) == [{"q": q, "a": a} for q, a in rows]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("q,a\ncafé,1\n".encode("cp1252"), "not UTF-8 text"),
        ("q\ta\n1\t2\n".encode("utf-16"), "not UTF-8 text"),
        ("q\ta\n1\t2\n".encode("utf-16-le"), "save it as UTF-8"),
        (b'q,a\n"one\nline more",1\nWell, why?,2\n', "line 4: it has 3 cells for 2 columns\nPut quotation marks"),
        (b"q,a\nWell, why?,\n", "line 2: it has 3 cells"),
        (b"Title\nq,a,b\n1,2\n", "line 3: it has 2 cells for 3 columns"),
        (b'q,a\n"open,1\nnext,2\n', "line 2: .*check the quotation marks"),
        (b"q,a,A \n1,2,3\n", "two columns are named 'a'"),
        (b"frage,a\n1,2\n", "no header row with the column q; it begins 'frage,a'"),
        (b"", "it is empty"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(EgoqaError, match="t.csv: .*" + message):
        read(tmp_path / "t.csv")


def test_a_workbook_is_read_as_it_is_shown(tmp_path):
    def change(sheet):
        sheet.merge_cells("A2:A3")
        sheet["B2"].number_format, sheet["B3"].number_format = "0%", "h:mm"
        sheet.parent.create_sheet("Notes", 0).append(["Read me", "first"])
        (old := sheet.parent.copy_worksheet(sheet)).sheet_state = "hidden"
        old["B2"] = "stale"

    rows = [["q", "a"], ["tool", 0.07], [None, datetime.time(1, 30)], [True, datetime.time(0, 1, 30)], [2.0, 0.1 + 0.2]]
    values = [list(row.values()) for row in read(write_xlsx(tmp_path / "t.xlsx", rows, change))]
    assert values == [["tool", "7%"], ["tool", "1:30"], ["TRUE", "0:01:30"], ["2", "0.3"]]


def formatted(tmp_path, value, style):
    def change(sheet):
        sheet["B2"].number_format = style

    return read_data_table(write_xlsx(tmp_path / "t.xlsx", [["q", "a"], [1, value]], change), ["q"]).rows[0].cells["a"]


@pytest.mark.parametrize(
    ("value", "style", "shown"),
    [
        (1 / 3, "# ?/?", "1/3"),
        (2.5, '"$"#,##0.00', "$2.50"),
        (2.5, '_-* #,##0.00\\ "€"_-', "2.50 €"),
        (1 / 3, "0%", "33%"),
        (1234567, "#,##0", "1,234,567"),
        (7, "0000", "0007"),
        (5, '0 "cm"', "5 cm"),
        (datetime.time(15), "[$-409]h:mm\\ AM/PM;@", "3:00 PM"),
        (datetime.time(0, 1, 5), "mm:ss", "01:05"),
        (datetime.timedelta(hours=24, minutes=10), "[h]:mm:ss", "24:10:00"),
        (123456789012345, "General", "123456789012345"),
        (5, ";;;", "5"),
    ],
)
def test_a_number_is_read_in_its_format(tmp_path, value, style, shown):
    assert as_text(formatted(tmp_path, value, style)) == shown


@pytest.mark.parametrize(
    ("value", "style", "seconds"),
    [
        (1200.25, "#,##0", 1200.25),
        (1.234, "0.000", 1.234),
        (datetime.time(1, 1, 5, 500_000), "mm:ss", 3665.5),
        (datetime.time(1, 30), "h:mm", 90),  # what a spreadsheet makes of a typed 1:30
    ],
)
def test_a_format_does_not_round_a_time(tmp_path, value, style, seconds):
    assert as_seconds(formatted(tmp_path, value, style), {","}) == seconds


@pytest.mark.parametrize(
    "part",
    [
        '<mergeCells><mergeCell ref="D1:Z50000"/><mergeCell ref="A2:A1048576"/></mergeCells>',
        '<hyperlinks><hyperlink ref="D1:Z50000" location="A1"/></hyperlinks>',
    ],
)
def test_a_huge_range_costs_nothing(tmp_path, part):
    small = write_xlsx(tmp_path / "small.xlsx", [["q", "a"], ["x", 1], ["x", 2]])
    with zipfile.ZipFile(small) as source, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as target:
        for name in source.namelist():
            text = source.read(name).decode().replace("A1:B3", "A1:XFD1048576")
            last = '<row r="1048576"><c r="XFD1048576" s="0"/></row></sheetData>'
            target.writestr(name, text.replace("</sheetData>", last + part))
    read(small)  # for the imports
    tracemalloc.start()
    try:
        assert read(tmp_path / "t.xlsx") == [{"q": "x", "a": "1"}, {"q": "x", "a": "2"}]
        assert tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda sheet: sheet.parent.copy_worksheet(sheet), "the sheets Sheet, Sheet Copy each hold such a table"),
        (lambda sheet: sheet.cell(2, 2, "=1+1"), "cell B2: the formula has no saved result"),
        (lambda sheet: [sheet.cell(n, 16_000, "x") for n in range(1, 200)], "over the limit of 2,000,000 cells"),
    ],
)
def test_a_workbook_that_could_be_misread_is_refused(tmp_path, change, message):
    with pytest.raises(EgoqaError, match=message):
        read(write_xlsx(tmp_path / "t.xlsx", [["q", "a"], [1, 2]], change))


def test_what_is_no_workbook_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "other.xlsx", "w") as archive:
        archive.writestr("hello", "")
    for path in (write_csv(tmp_path / "text.xlsx", [["q", "a"]]), tmp_path / "other.xlsx"):
        with pytest.raises(EgoqaError, match=r"cannot read it as an \.xlsx workbook"):
            read(path)


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [("90,5", 90.5), ("1:30.5", 90.5), ("1:00:01", 3601), ("-0.25", -0.25), ("1.5E+01", 15), ("4 s", 4), (" ", None)],
)
def test_times(cell, seconds):
    assert as_seconds(cell, {"."}) == seconds


def test_a_mark_that_could_part_thousands_is_read_only_as_the_table_uses_it():
    assert as_seconds("1,250", decimal_marks(["1,250", "3,5"])) == as_seconds(1.25, {","}) == 1.25
    with pytest.raises(BadCell, match="1,250 could be 1250 seconds or a fraction"):
        as_seconds("1,250", decimal_marks(["1,250", "3.5"]))


@pytest.mark.parametrize("cell", ["nan", "inf", "about 3", "#REF!", "1,2,3", datetime.date(2026, 1, 2), [1]])
def test_what_is_no_time_is_refused(cell):
    with pytest.raises(BadCell):
        as_seconds(cell, {"."})
