"""What release 0.3.0 added to run format 3, and its first pack. The replies are a loopback server's or a function's."""

import json
import shutil
import sys
from importlib import metadata
from pathlib import Path

import pytest

from egoqa import api

RECORDINGS = Path(__file__).parents[1] / "recordings"
SUMMARIES = json.loads((RECORDINGS / "format-3-benchmarks/summaries.json").read_text())
SIZES, PAIRED, MARKED, PREDICTIONS = SUMMARIES
TRUST = ["paired:Paired", "looking:Look"]
RUNS = {
    SIZES: {"task": "sizes.toml", "model": "guess:answer"},
    PAIRED: {
        "task": "paired:Paired", "method": "looking:Look", "model": "openai/stand-in", "max_frames": 3,
        "data": "../format-2-video/data",
    },
}  # fmt: skip
if sys.version_info[:2] != (3, 11):  # the recording's; a function's cache key holds for one version of Python
    del RUNS[SIZES]


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch, server, without_metrics, importing):
    for name in ("format-2-video", "format-3-benchmarks", "pack-1"):
        shutil.copytree(RECORDINGS / name, tmp_path / name)
    monkeypatch.chdir(tmp_path / "format-3-benchmarks")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    installed = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: "9.0.0" if name == "egoqa" else installed(name))
    yield
    for name in ("guess", "paired", "looking"):
        sys.modules.pop(name, None)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*.json*")}


@pytest.mark.parametrize("name", SUMMARIES)
def test_a_run_opens_whole_and_replays_without_its_benchmark_file_or_model(name):
    for file in ("sizes.toml", "marked.toml", "guess.py"):
        Path(file).unlink()
    replayed = api.replay(name, trust=TRUST)
    assert (replayed.ok, replayed.run.edited, replayed.changes) == (True, (), [])
    assert replayed.run.header.versions["egoqa"] == "0.3.0"
    summary = json.loads(json.dumps(api.summarize(replayed.run)))
    assert {field: summary[field] for field in SUMMARIES[name]} == SUMMARIES[name]


def test_each_new_field_is_read():
    sizes, paired, marked, predictions = map(api.read_run, SUMMARIES)
    assert [(record.correct, record.credit) for record in sizes.records] == [(True, None), (False, 0.6), (False, None)]
    assert sizes.header.mixed and sizes.header.rules.score.mean_over == ("type",)
    assert sizes.header.definition["prompts"] == {"system": "You measure things. {reply_format}"}
    assert [(clip.name, clip.is_still) for clip in paired.samples[0].clips] == [("video 1", False), ("image 1", True)]
    assert "A first look" in api.show(paired, "1")
    assert (marked.header.rules.judge.scale, marked.header.rules.judge.pass_mark) == ((1, 5), 4)
    assert marked.header.dataset["source"] == "https://huggingface.co/datasets/lab/marked"
    assert sum(bool(call.response.said_nothing) for call in marked.calls.values()) == 1
    assert predictions.header.part_of == 3


def test_each_command_finds_its_folder_and_leaves_it_as_it_is(server):
    before = files()
    for name, settings in RUNS.items():
        run = api.run(**settings, revision="v1")
        assert (run.folder, run.spent.calls) == (Path(name), 0)
    assert api.score("predictions.json", task="sizes.toml", partial=True, out=PREDICTIONS).complete
    assert all(api.score(name, trust=TRUST).complete for name in SUMMARIES)
    assert (files(), server.calls) == (before, 0)


@pytest.mark.parametrize("name", RUNS)
def test_the_cache_alone_gives_the_same_run_under_another_version(name):
    api.cache_import("cache.jsonl")
    again = api.run(**RUNS[name], revision="v1", out="again", offline=True)
    assert (again.records, again.header.versions["egoqa"]) == (api.read_run(name).records, "9.0.0")


def test_an_export_is_written_back_as_it_was():
    api.cache_import("cache.jsonl")
    api.cache_export("again.jsonl")
    assert Path("again.jsonl").read_text() == Path("cache.jsonl").read_text()


def test_a_pack_in_format_1_replays_with_its_own_code(egoqa, monkeypatch):
    monkeypatch.chdir("../pack-1")
    found = json.loads(egoqa("replay", "paper.zip", "--trust", "looking:Look", "--json").stdout)
    results = [(run["name"], run["questions"], run["score"], run["result"]) for run in found["runs"]]
    assert results == [("looked", 2, 0.5, "verified"), ("sizes", 3, 0.65, "verified")]
    assert "A first look" in egoqa("show", "paper.zip/looked", "1").stdout
