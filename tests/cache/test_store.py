import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from egoqa import api
from egoqa.cache.database import CacheError
from egoqa.cache.store import Store
from kit.caches import filled, sql, texts_in


def test_the_first_answer_stored_wins(tmp_path):
    with Store(tmp_path) as one, Store(tmp_path) as other:
        one.add({"k": {"text": "first"}})
        assert other.add({"k": {"text": "second"}}) == {"k": {"text": "first"}}
        assert one.get("k") == {"text": "first"}


def test_nothing_is_evicted_or_kept_in_side_files(tmp_path):
    filled(tmp_path / "c", big="x" * 200_000)
    settings = dict(sql(tmp_path / "c", "SELECT key, value FROM Settings"))
    assert (settings["eviction_policy"], settings["sqlite_synchronous"]) == ("none", 2)
    assert sql(tmp_path / "c", "PRAGMA journal_mode") == [("delete",)]
    assert set(os.listdir(tmp_path / "c")) <= {"cache.db", "claims.lock"}


def test_a_row_cannot_run_code_or_touch_a_file(tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder, outside = filled(tmp_path / "c", k="fine"), tmp_path / "outside"
    outside.write_text("mine")
    payload = pickle.dumps(Marker())
    sql(folder, "UPDATE Cache SET mode = 4, value = ?, filename = ? WHERE key = 'call:k'", payload, str(outside))
    sql(folder, "INSERT INTO Cache (key, raw, mode, value) VALUES (?, 0, 4, ?)", payload, payload)
    with Store(folder) as store:
        with pytest.raises(CacheError, match="damaged"):
            store.get("k")
        assert len(api.cache_verify(folder)) == 2
        store.set_notes({"call:k": None})
    assert outside.read_text() == "mine"
    assert not (tmp_path / "ran").exists()


def test_foreign_settings_are_refused(tmp_path):
    sql(filled(tmp_path, k="a"), "INSERT INTO Settings VALUES ('_directory', '/elsewhere')")
    with pytest.raises(CacheError, match="not written by egoqa"):
        Store(tmp_path)


def test_an_altered_reply_is_never_served(tmp_path, egoqa):
    sql(filled(tmp_path, k="Answer: A"), "UPDATE Cache SET value = replace(value, 'Answer: A', 'Answer: B')")
    with Store(tmp_path) as store, pytest.raises(CacheError, match="call:k is damaged"):
        store.get("k")
    assert "call:k is damaged" in egoqa("cache", "verify", "--cache", tmp_path, status=1).stderr


def test_a_newer_cache_is_refused(tmp_path):
    with Store(tmp_path) as store:
        store.set_notes({"format": {"version": 2}})
    with pytest.raises(CacheError, match="newer than 1; upgrade egoqa"):
        Store(tmp_path)


def test_a_read_only_cache_serves_hits_and_refuses_to_pay(run, options, server, monkeypatch):
    first = run(limit=4)
    content = (options["cache"] / "cache.db").read_bytes()
    # Permission bits do not bind root, which CI may be.
    monkeypatch.setattr(os, "access", lambda path, mode: "cache" not in os.path.basename(path))
    assert run(limit=4, out="again").records == first.records
    with pytest.raises(CacheError, match="read-only"):
        run()
    assert server.calls == 4
    assert (options["cache"] / "cache.db").read_bytes() == content


def test_a_reply_replaces_only_a_stored_fault(tmp_path):
    with Store(tmp_path) as store:
        store.add({"fault": {"text": ""}, "reply": {"text": "first"}})
        standing = store.add({"fault": {"text": "B"}, "reply": {"text": "B"}}, faulty=lambda call: not call["text"])
        assert standing == {"fault": {"text": "B"}, "reply": {"text": "first"}}
        assert standing == {key: store.get(key) for key in standing}


def test_a_cache_that_is_being_made_is_not_taken_for_a_cut_one(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: filled(tmp_path / "c", **{f"k{n}": "A"}), range(4)))
    assert len(texts_in(tmp_path / "c")) == 4


def test_a_variable_in_the_folders_name_means_one_folder_to_every_command(tmp_path, monkeypatch):
    monkeypatch.setenv("SCRATCH", str(tmp_path / "scratch"))
    filled("$SCRATCH/c", k="A")
    assert api.cache_info("$SCRATCH/c")["calls"] == api.cache_info(tmp_path / "scratch/c")["calls"] == 1
