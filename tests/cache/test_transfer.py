import json

import pytest

from egoqa import api
from egoqa.cache import database
from egoqa.cache.database import CacheError
from egoqa.cache.store import Store
from egoqa.harness.core.chat import Response
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.models.cached import entry
from kit.caches import filled, texts_in


def test_an_export_is_sorted_and_serves_an_offline_run(run, options, egoqa, tmp_path):
    first = run(method="icl")
    egoqa("cache", "export", "calls.jsonl", "--cache", options["cache"])
    names = [json.loads(line)["name"] for line in (tmp_path / "calls.jsonl").read_text().splitlines()[1:]]
    assert names == sorted(names)
    assert "8 calls added" in egoqa("cache", "import", "calls.jsonl", "--cache", "other").stderr
    about = json.loads(egoqa("cache", "info", "--cache", "other", "--json").stdout)
    assert {name: model["calls"] for name, model in about["by_model"].items()} == {"openai/stand-in": 8}
    assert run(method="icl", cache="other", out="again", offline=True).records == first.records


def test_a_folder_of_runs_is_imported_whole(run, egoqa):
    run(limit=2, out="runs/first")
    run(limit=3, method="icl", out="runs/suite/second")
    egoqa("cache", "import", "runs", "--cache", "other")
    assert api.cache_info("other")["calls"] == 5


def test_an_import_keeps_and_names_what_it_conflicts_with(tmp_path, egoqa):
    api.cache_export("theirs.jsonl", filled(tmp_path / "theirs", same="A", differs="B", new="C"))
    mine = filled(tmp_path / "mine", same="A", differs="D")
    message = egoqa("cache", "import", "theirs.jsonl", "--cache", mine).stderr
    assert "1 call added, 1 already there" in message
    assert "1 conflict, where the stored reply was kept: differs" in message
    with Store(mine) as store:
        assert store.get("differs")["response"]["text"] == "D"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"text":"A"', '"text":"B"'), "line 2: the entry was edited"),
        (lambda text: text[:-20], "line 3: not a line"),
        (lambda text: "".join(text.splitlines(True)[:-1]), "cut short"),
        (lambda text: text.replace('"egoqa-cache":1', '"egoqa-cache":2'), "format 2 is newer"),
        (lambda text: "[]", "not a line of an egoqa cache export"),
    ],
)
def test_a_bad_export_imports_nothing(tmp_path, change, message):
    path = tmp_path / "export.jsonl"
    api.cache_export(path, filled(tmp_path / "theirs", a="A", b="C"))
    path.write_text(change(path.read_text()))
    with pytest.raises(CacheError, match=message):
        api.cache_import(path, filled(tmp_path / "mine"))
    assert api.cache_info(tmp_path / "mine")["calls"] == 0


def test_an_export_replaces_only_an_export(tmp_path):
    folder = filled(tmp_path / "c", k="A")
    api.cache_export("out.jsonl", folder), api.cache_export("out.jsonl", folder)
    with pytest.raises(CacheError, match="is not a cache export"):
        api.cache_export(folder / "cache.db", folder)
    assert api.cache_info(folder)["calls"] == 1


def test_a_very_long_reply_travels(tmp_path):
    api.cache_export("out.jsonl", filled(tmp_path / "theirs", long="x" * 20_000_000))
    assert api.cache_import("out.jsonl", tmp_path / "mine").added == 1
    assert len(texts_in(tmp_path / "mine")["long"]) == 20_000_000


def test_an_export_does_not_replace_a_backup_that_has_more(tmp_path):
    api.cache_export("backup.jsonl", filled(tmp_path / "old", a="A", c="C"))
    backup = (tmp_path / "backup.jsonl").read_bytes()
    with pytest.raises(CacheError, match="has calls that this cache lacks"):
        api.cache_export("backup.jsonl", filled(tmp_path / "new", a="A", b="B", d="D"))
    assert (tmp_path / "backup.jsonl").read_bytes() == backup
    api.cache_import("backup.jsonl", tmp_path / "new")
    api.cache_export("backup.jsonl", tmp_path / "new")
    assert api.cache_import("backup.jsonl", tmp_path / "third").added == 4


def test_the_same_reply_from_another_day_is_no_conflict(tmp_path):
    with Store(tmp_path / "theirs") as store:
        store.add({"k": entry("m", Response("A", latency=2.5).to_json())})
    api.cache_export("theirs.jsonl", tmp_path / "theirs")
    result = api.cache_import("theirs.jsonl", filled(tmp_path / "mine", k="A"))
    assert (result.present, result.conflicts) == (1, [])


def test_a_run_can_store_calls_during_an_export(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_ROWS_AT_ONCE", 2)
    folder = filled(tmp_path / "c", a="A", b="B", c="C")

    class Writing(Watcher):
        def advance(self, steps=1, title=None):
            filled(folder, late="D")

    api.cache_export("out.jsonl", folder, watcher=Writing())
    assert api.cache_import("out.jsonl", tmp_path / "other").added == 3
    assert "late" in texts_in(folder)


def test_an_import_adds_to_what_a_model_is_known_to_be_trained_on(tmp_path):
    for name, weights, marks in (("mine", 1, ["a"]), ("same", 1, ["b"]), ("other", 2, ["c"])):
        with Store(tmp_path / name) as store:
            store.set_notes({"identity:m": {"identity": {"weights": weights}, "trained_on": marks}})
        api.cache_export(f"{name}.jsonl", tmp_path / name)
    assert [api.cache_import(f"{name}.jsonl", tmp_path / "mine").other_weights for name in ("same", "other")] == [0, 1]
    with Store(tmp_path / "mine") as store:
        assert store.note("identity:m") == {"identity": {"weights": 1}, "trained_on": ["a", "b"]}


def test_an_imported_reply_takes_the_place_of_a_stored_fault_and_not_the_other_way(tmp_path):
    for name, text in (("fault", ""), ("reply", "A")):
        with Store(tmp_path / name) as store:
            store.add({"k": entry("openai/m", Response(text).to_json())})
        api.cache_export(f"{name}.jsonl", tmp_path / name)
    assert api.cache_import("reply.jsonl", tmp_path / "fault").added == 1
    assert api.cache_import("fault.jsonl", tmp_path / "reply").added == 0
    assert texts_in(tmp_path / "fault") == texts_in(tmp_path / "reply") == {"k": "A"}


def test_equal_replies_from_two_devices_are_no_conflict(tmp_path):
    for name, text in (("H100", "A"), ("A100", "A"), ("L4", "B")):
        with Store(tmp_path / name) as store:
            store.add({"0" * 64: {"model": "hf/m", "response": api.Response(text, device=name).to_json()}})
        api.cache_export(f"{name}.jsonl", name)
    assert [len(api.cache_import(f"{name}.jsonl", "H100").conflicts) for name in ("A100", "L4")] == [0, 1]
