"""Benchmarks that a TOML file defines."""

import json
import shutil
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from egoqa import api
from egoqa.api.loading import task_for
from egoqa.errors import BadCell
from egoqa.harness.core.settings import Settings
from egoqa.harness.data.splits import load_split, source_for
from egoqa.tasks.table.layout import TableLayout
from egoqa.tasks.table.lettered import split_options
from kit.docs import ROOT, blocks
from kit.tables import write_csv, write_jsonl
from kit.videos import write_video

pytestmark = pytest.mark.usefixtures("without_metrics")

MIXED = [
    {"id": 1, "clip": "a", "type": "tool", "question": "Which tool?", "options": ["a whisk", "a knife"], "answer": "B"},
    {"id": 2, "clip": "b", "type": "count", "question": "How many eggs?", "options": None, "answer": "10"},
]


def define(text, name="bench/mine.toml"):
    (path := Path(name)).parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path.absolute()


def load(text, split="test"):
    task, settings = task_for(Settings.parse({"task": define(text)}))
    source = source_for(task, settings)
    return load_split(task, source, split), source.remarks


@pytest.fixture
def mixed():
    write_jsonl("bench/test.jsonl", MIXED)
    write_jsonl("bench/support.jsonl", [row | {"clip": "c", "id": row["id"] + 2} for row in MIXED])
    for frames, name in enumerate("abc", 3):
        write_video(Path(f"bench/{name}.mp4"), frames)
    return define('kind = "mixed"\n[score]\nmeasure = "relative-accuracy"\n')


@pytest.fixture
def ask(server):
    server.reply = lambda body: "8" if "eggs" in json.dumps(body["messages"][-1]) else "Final Answer: B"
    return lambda task, **settings: api.run(task, model="openai/stand-in", base_url=server.url, **settings)


def test_parquet_files_with_their_names_and_a_template():
    Path("bench/data").mkdir(parents=True)
    for name, depth in (("near", 1.1), ("far", 20.3)):
        columns = {"set": ["x"], "scene": [7], "question": ["How deep?"], "depth": pyarrow.array([depth], "float32")}
        pyarrow.parquet.write_table(pyarrow.table(columns | {"spare": [0]}), f"bench/data/{name}.parquet")
    text = 'test = "data/*.parquet"\n[columns]\nid = "{file}-{scene}"\nclip = "{set}/{scene}.mp4"\nanswer = "depth"\n'
    samples, remarks = load(f'{text}type = "file"')
    assert [(s.id, s.type, s.answer) for s in samples] == [("far-7", "far", "20.3"), ("near-7", "near", "1.1")]
    assert samples[0].clip.path == str(Path("bench/x/7.mp4").absolute())
    assert remarks == ["These columns of data are not used: spare."]


def test_a_path_that_no_row_has_is_refused():
    Path("bench").mkdir()
    write_jsonl("bench/test.jsonl", [row | {"window": {"from": 1, "to": None}} for row in MIXED])
    text = 'kind = "mixed"\n[columns]\nstart = "window.from"\nend = "window.%s"'
    assert load(text % "to")[0][0].clip.span[0] == 1
    with pytest.raises(api.EgoqaError, match=r"no row has window\.end"):
        load(text % "end")


def test_the_examples_are_not_the_default_split(mixed, ask):
    splits, key = '[splits]\ntrain = "support.jsonl"\nval = "test.jsonl"\n', 'support_split = "train"\n'
    assert ask(define(f'kind = "mixed"\n{key}{splits}')).header.settings["split"] == "val"
    with pytest.raises(api.EgoqaError, match=r"move it above \[splits\]"):
        ask(define(f'kind = "mixed"\n{splits}{key}'))
    with pytest.raises(api.EgoqaError, match="name their split with `support_split`"):
        ask(define(f'kind = "mixed"\n{splits}'), method="icl")


def test_a_prompt_without_the_options_is_pointed_out(mixed, ask):
    assert not any("{options}" in remark for remark in ask(mixed).header.remarks)
    run = ask(define('kind = "mixed"\n[prompts]\nquestion = "{question}"'))
    assert any("has no {options}" in remark for remark in run.header.remarks)


def test_examples_on_one_clip_are_not_taken_for_one_example(mixed):
    write_jsonl("bench/support.jsonl", [MIXED[0] | {"clip": "c", "id": n, "question": f"Tool {n}?"} for n in (3, 4)])
    assert "example 4 and 1 other example" in api.preview(mixed, 1, model="openai/gpt-4o", method="icl")


def test_nested_rows_have_the_fields_around_them():
    def question(number):
        return {"id": number, "turns": [{"text": f"Q{number}?"}], "picks": [{"t": "x"}, {"t": "y"}], "gt": {"index": 1}}

    videos = {name: {"id": f"{name}!", "room": "hall", "qas": [question(1), question(2)]} for name in ("v1", "v2")}
    define(json.dumps({"version": 2, "videos": videos}), "bench/test.json")
    columns = 'id = "{parent.id}{id}"\nclip = "keys[1]"\nquestion = "turns[0].text"\noptions = "picks[*].t"'
    for rows in ("videos.*.qas[*]", "$.videos.*.qas"):
        samples, remarks = load(
            f'rows = "{rows}"\nanswers = "from-0"\n[columns]\n{columns}\nanswer = "gt.index"\ndomain = "room"'
        )
        assert [(s.id, s.video, s.question) for s in samples][1:3] == [("v1!2", "v1", "Q2?"), ("v2!1", "v2", "Q1?")]
        assert {(s.options, s.answer, s.domain) for s in samples} == {(("x", "y"), "B", "hall")}
        assert remarks == ["These columns of test.json are not used: version."]


def test_files_of_one_name_with_their_clips_in_many_folders():
    for kind in ("count", "place"):
        Path(f"bench/{kind}/images").mkdir(parents=True)
        write_video(Path(f"bench/{kind}/images/{kind}.mp4"), 2)
        define(json.dumps({"clip": kind, "qas": [{"question": "Well?"}] * 2}), f"bench/{kind}/qa.json")
    text = 'test = "*/qa.json"\nrows = "qas"\nclips = "*/images"\ncolumns.id = "{file}-{row_number}"'
    samples, _ = load(text)
    assert [s.id for s in samples] == ["count/qa-1", "count/qa-2", "place/qa-1", "place/qa-2"]
    assert all(Path(s.clip.path).is_file() for s in samples)


def test_a_key_that_is_part_of_a_name_in_the_path_adds_no_columns():
    define(json.dumps({name: {"qas": [{"question": "Well?"}]} for name in "ab"}), "bench/test.json")
    assert load('rows = "*.qas[*]"\ncolumns.clip = "keys[0]"')[1] == []


def test_a_table_keeps_its_own_names(ask):
    rows = [{"v.id": 1, "q{x}": "Which?", "o|1": "x", "o.2": "y", "ans[0]": "B"}]
    write_csv("bench/a|b[1].csv", [[*rows[0]], [*rows[0].values()]])
    write_jsonl("bench/tags.jsonl", [rows[0] | {"category": ["a", "b"]}])
    columns = 'columns = {clip = "v.id", question = "q{x}", options = ["o|1", "o.2"], answer = "ans[0]"}'
    for name in ("a|b[1].csv", "tags.jsonl"):
        define(f'test = "{name}"\n{columns}', "bench/table.toml")
        assert api.summarize(ask("table", data="bench", video="none"))["accuracy"] == 1


def test_a_row_without_its_own_file_column_does_not_get_the_files_name():
    write_jsonl("bench/test.jsonl", [{"file": "a", "question": "One?"}, {"question": "Two?"}])
    with pytest.raises(api.EgoqaError, match="row 2: column file is empty"):
        load('columns.clip = "file"')


@pytest.mark.parametrize(
    ("row", "text", "message"),
    [
        ({"question": "Which?", "a0": "x", "a1": "y", "answer": 1}, "", "they may be in a0, a1"),
        ({"question": "Which? A. x B. y", "answer": "B"}, "", "they may be in question"),
        ({"question": "Which? 1. x 2. y", "answer": 2}, "columns.options = 'question'", "question has no options"),
        ({"question": "Which?\nA. x\nB. y\nBe brief."}, "columns.options = 'question'", "'Be brief.' may not be"),
    ],
)
def test_options_are_never_silently_missed_or_misread(row, text, message):
    write_jsonl("bench/test.jsonl", [row | {"clip": "a"}])
    with pytest.raises(api.EgoqaError, match=message):
        load(text)


def test_a_question_is_cut_before_its_options_are_split():
    write_jsonl("bench/test.jsonl", [{"clip": "a", "question": "Which?\nCaption A: x\nCaption B: y\nBe brief."}])
    [sample], _ = load("columns.options = 'question'\nextract.question = '(?s)(.*)Be brief'")
    assert (sample.question, sample.options) == ("Which?", ("x", "y"))


def test_a_run_keeps_a_template_that_only_looks_like_a_drive(mixed, ask):
    mixed.write_text("columns.question = 'Q: {question}'\n" + mixed.read_text())
    assert api.replay(ask(mixed).folder, data="bench").ok


def test_another_file_as_data_is_named_as_partly_unused(mixed, egoqa):
    other = define("kind = 'mixed'", "bench/other.toml")
    result = egoqa("data", "check", mixed, "--data", other)
    assert "--data other.toml only says how to read the rows" in result.output


def test_options_inside_the_question_and_a_part_of_a_cell():
    text = "Question: Is Plan B. good?\n\nChoices:  \nA. Yes.  \nB. Ask Walter C. Mead.  \nC. No."
    write_csv("bench/test.csv", [["clip", "question", "answer"], ["city_1.mp4", text, "C"]])
    columns = '[columns]\nquestion = "question"\noptions = "question"\ntype = "clip"\n'
    [sample], _ = load(f"{columns}[extract]\ntype = '^[a-z]+'\nquestion = '(?s)Question: (.*)'")
    assert (sample.question, sample.options) == ("Is Plan B. good?", ("Yes.", "Ask Walter C. Mead.", "No."))
    assert (sample.type, sample.footage) == ("city", "city_1")


def test_a_pattern_is_checked_by_the_library_that_runs_it():
    write_csv("bench/test.csv", [["clip", "question", "answer"], ["city_1.mp4", "Where?", "here"]])
    [sample], _ = load("columns.type = 'clip'\nextract.type = '^\\p{L}+'")
    assert sample.type == "city"
    Path("bench/table.toml").write_text("columns.type = 'clip'\nextract.type = '('")
    with pytest.raises(api.EgoqaError, match=r"table\.toml: extract\.type is not a regular expression"):
        api.load_task("table").load(api.Source(Path("bench")), "test")


@given(
    st.lists(st.text("abc xyz,'0", min_size=1).map(str.strip).filter(bool), min_size=2, max_size=8),
    st.sampled_from(["{}. ", "({}) ", "{}) ", "{}: "]),
    st.sampled_from([" ", "\n", "  \n"]),
)
def test_lettered_options_come_back_as_they_were(options, label, gap):
    text = gap.join(label.format(letter) + option for letter, option in zip("ABCDEFGH", options, strict=False))
    assert split_options(text, TableLayout()) == ("", options)


def test_an_initial_is_never_guessed_to_be_a_label():
    hall = "A. Wildlife B. Walter C. Mead Hall C. Health D. Senses"
    with pytest.raises(BadCell, match=r'either "C\." could begin an option'):
        split_options(hall, TableLayout())
    assert split_options(hall, TableLayout(repeated_letter="last"))[1][1] == "Walter C. Mead Hall"
    assert split_options("A. One. B. By Sylvia C. Oberman. C. Three.", TableLayout())[1][2] == "Three."
    rows = [[n, f"Who, {n}?", "A. Grant B. Meade" + " or Robert C. Lee" * (n == 2), "A"] for n in range(3)]
    write_csv("bench/test.csv", [["clip", "question", "options", "answer"], *rows])
    with pytest.raises(api.EgoqaError, match=r"line 4: 'Robert C\. Lee' may be a name"):
        load("")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kind = 'closed'", "'closed' - at `kind`"),
        ("colums = {}", "unknown field `colums`"),
        ("file = 'test.csv'", "unknown key `file`"),
        ("test = 'val.csv'", "found no val.csv"),
        ("test = 'a'\nsplits.val = 'b'", "either `test` and `support`, or [splits]"),
        ("sizes.val = 3", "there is no split val"),
        ("rows = 'a[['", "rows: 'a[[' is not a JSON path"),
        ("rows = 'a.b'", "it has nothing at `rows = 'a.b'`"),
        ("columns.clip = '{scene}.mp4'", "it has no column scene, only id, clip"),
        ("columns.clip = ''", "it has no column '', only"),
        ("columns.clip = '{options}.mp4'", "row 1: {options}: it must be text"),
        ("columns.type = 'options[['", "[columns] has 'options[['"),
        ("extract.type = '('", "extract.type is not a regular expression"),
        ("extract.type = 'z'", "'z' of [extract] finds nothing in 'tool'"),
        ("extract.domain = 'z'", "[extract] has domain, which needs one column"),
        ("score.measure = 'f1'", "'f1' - at `score.measure`"),
        ("judge.scale = [5]", "at `judge.scale`"),
        ("prompts.judge = 'Mark {reply}'", "[prompts]: the template judge can use only"),
        ("paper.hosted.prompts.sytem = ''", "[paper.hosted.prompts]: unknown template 'sytem'"),
        ("paper.score.reeding = 'a'", "paper: Object contains unknown field `reeding`"),
        ("defaults.max_frames = 'many'", "[defaults]: --max-frames must be a whole number"),
        ("paper.defaults.budget = 9", "[paper.defaults]: only the user can give --budget"),
        ("defaults.out = 'x'", "only the user can give --out"),
        ("defaults.method = 'os:getcwd'", "only the user can give a method"),
        ("categories = {a = ['tool'], b = ['Tool']}", "[categories] has the type tool twice"),
        ("kind = 'mixed'\ncategories.a = ['tool']", "question 2: its type 'count' is not under [categories]"),
        ("", 'row 2: it has no options; if it is an open question, set `kind = "mixed"` in mine.toml'),
        ("[score", "not valid TOML"),
    ],
)
def test_a_bad_definition_names_the_key_and_the_cause(egoqa, mixed, text, message):
    result = egoqa("run", define(text), "--model", "openai/gpt-6-luna", "--dry-run", status=1)
    assert message in " ".join(result.output.split())
    assert "bench" in result.output or "mine.toml" in result.output


@pytest.mark.parametrize("settings", [{}, {"method": "icl"}, {"method": "rd"}, {"shuffles": 2}, {"vote": 2}])
def test_each_question_of_a_mixed_set_is_asked_in_its_own_form(mixed, ask, settings):
    run = ask(mixed, **settings)
    prompts = {r.id: run.calls[r.trials[0].call].request.messages[-1].text for r in run.records}
    assert "Final Answer" in prompts["1"] and "short phrase" not in prompts["1"]
    assert "Final Answer" not in prompts["2"] and "short phrase" in prompts["2"]
    assert {r.prediction for r in run.records if r.id == "2"} == {"8"}
    assert api.replay(run.folder).ok


def test_a_run_needs_neither_the_file_nor_its_folder(mixed, ask, egoqa, server):
    mixed.write_text(f"clips = '{mixed.parent}'\ntest = '{mixed.parent}/test.jsonl'\n{mixed.read_text()}")
    run = ask(mixed, out="run")
    assert run.header.command.startswith("egoqa run mine.toml ")
    assert not [path for path in Path("run").iterdir() if path.is_file() and str(Path.cwd()) in path.read_text()]
    assert api.replay("run", data=mixed).ok
    shutil.rmtree("bench")
    define("not the run's", "mine.toml")
    assert api.replay("run").ok
    assert api.summarize(api.score("run"))["accuracy"] == api.summarize(run)["accuracy"] == pytest.approx(0.8)
    egoqa("compare", "run")
    assert server.calls == 2


def test_other_rules_make_another_run_at_no_cost(mixed, ask, server):
    first = ask(mixed, out="run")
    mixed.write_text('summary = "Reworded"\n' + mixed.read_text())
    assert ask(mixed, out="run").header.fingerprint == first.header.fingerprint
    mixed.write_text('kind = "mixed"')
    with pytest.raises(api.EgoqaError, match="the benchmark's file had other prompts or rules"):
        ask(mixed, out="run")
    assert (api.summarize(ask(mixed))["accuracy"], server.calls) == (0.5, 2)


def test_a_table_toml_with_rules_is_a_benchmark(mixed, ask):
    mixed.rename("bench/table.toml")
    run = ask("table", data="bench")
    assert (run.header.settings["task"], api.summarize(run)["accuracy"]) == ("table.toml", pytest.approx(0.8))


def test_the_rows_tell_an_open_benchmark_also_to_a_subclass(mixed, ask, monkeypatch):
    write_jsonl("bench/test.jsonl", MIXED[1:])
    mixed.write_text("")
    Path("near.py").write_text(
        "from egoqa.api import Benchmark\n"
        "class Near(Benchmark, file='bench/mine.toml'):\n"
        "    def is_correct(self, prediction, sample, usual):\n"
        "        return int(prediction) / int(sample.answer)\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    assert ask(mixed).header.open_ended
    run = ask("near:Near")
    assert (run.header.open_ended, api.summarize(run)["accuracy"]) == (True, 0.8)
    assert api.replay(run.folder, trust=["near:Near"]).ok


def test_a_suite_names_a_file_from_its_own_folder(mixed, server, egoqa):
    rows = "[[rows]]\nname = 'plain'\n[[rows]]\nname = 'shown'\nmethod = 'icl'"
    suite = define(f"[settings]\ntask = '../bench/mine.toml'\nmodel = 'openai/stand-in'\n{rows}", "plans/suite.toml")
    result = egoqa("suite", suite, "--base-url", server.url, "--out", "out")
    assert len(list(Path("out").glob("mine*--*"))) == 2
    assert "bench/" not in result.stdout
    shutil.copy(mixed, "plans")
    suite.write_text(f"{suite.read_text()}\ntask = 'mine.toml'")
    assert "two benchmark files are named mine.toml" in egoqa("suite", suite, "--dry-run", status=1).output


def test_the_manual_is_followed_as_it_is_written(follow, server):
    server.reply = lambda body: "It is yellow."
    follow("benchmark-files.md")
    exact, credit = (api.read_run(f"runs/{name}") for name in ("recall", "credit"))
    assert exact.accuracy == 0 < credit.accuracy < 1
    assert exact.calls.keys() == credit.calls.keys()
    assert len(blocks(ROOT / "docs/benchmark-files.md")[0][1].splitlines()) < 30


def test_a_files_defaults_come_before_the_models(mixed, ask, egoqa):
    task = define('kind = "mixed"\n[defaults]\nmax_tokens = 7\ntemperature = 0.5\n[paper.defaults]\nmax_tokens = 9')
    for settings, sent in [({}, 7), ({"protocol": "paper"}, 9), ({"max_tokens": 11}, 11)]:
        run = ask(task, **settings)
        assert {
            (call.request.decoding.max_tokens, call.request.decoding.temperature) for call in run.calls.values()
        } == {(sent, 0.5)}
        assert api.replay(run.folder).ok
    assert (
        "Not used: the task's temperature" in egoqa("run", task, "--model", "gemini/gemini-4-neon", "--dry-run").stderr
    )
