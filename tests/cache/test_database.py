"""What egoqa needs of diskcache beyond its documentation. These fail if a new version moves any of it."""

import re
import sqlite3
from pathlib import Path

import diskcache

from egoqa import api
from egoqa.cache import database
from egoqa.cache.keys import CacheEntry, canonical, digest
from kit.caches import Stages, filled, sql


def test_only_one_module_uses_diskcache():
    root = Path(database.__file__).resolve().parents[1]
    sources = (path for folder in ("api", "cache", "commands", "harness") for path in (root / folder).rglob("*.py"))
    using = [path.name for path in sources if re.search(r"(import|from) diskcache|FROM Cache", path.read_text("utf-8"))]
    assert using == ["database.py"]


def test_diskcache_keeps_a_row_where_the_reader_and_the_repair_look(tmp_path):
    with database.open_diskcache(tmp_path) as cache:
        cache.set("name", "text")
    assert database.database_in(tmp_path).is_file()
    (row,) = sql(tmp_path, "SELECT * FROM Cache")
    assert (row[database.KEY_COLUMN], row[database.VALUE_COLUMN]) == ("name", "text")
    assert sql(tmp_path, "SELECT key, raw, expire_time, filename, value FROM Cache") == [
        ("name", 1, None, None, "text")
    ]
    assert [name for *_, name in sql(tmp_path, "PRAGMA index_info(Cache_key_raw)")] == ["key", "raw"]
    stored = {key for (key,) in sql(tmp_path, "SELECT key FROM Settings")}
    assert stored == diskcache.DEFAULT_SETTINGS.keys() | database.METADATA.keys()


def test_every_way_to_a_pickle_or_a_file_is_overridden():
    # `filename` only serves `store`, and `hash` only serves caches of several shards.
    ways = {name for name in vars(diskcache.Disk) if not name.startswith("_")} - {"filename", "hash"}
    assert ways <= vars(database._InlineText).keys()


def test_a_packed_entry_is_the_canonical_json_of_its_seal_and_value():
    name, value = 'call:"é', {"text": "a\ud83d\n", "numbers": [1, 1.0]}
    packed = canonical({"seal": digest([name, value])[:32], "value": value})
    assert CacheEntry.of(name, value).packed == packed
    assert CacheEntry.unpacked(name, packed).value == value
    assert CacheEntry.unpacked("call:other", packed) is None


def test_the_work_on_a_whole_cache_grows_in_step_with_it(tmp_path, monkeypatch):
    """Counted in steps of SQLite's engine, so that no clock is needed."""
    steps, connect = [], sqlite3.connect

    def counting(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: steps.append(1), 100)
        return connection

    def work(size):
        folder, watcher = filled(tmp_path / str(size), **{f"k{n}": "A" for n in range(size)}), Stages()
        steps.clear()
        assert api.cache_info(folder, watcher=watcher)["calls"] == size
        assert not api.cache_verify(folder, watcher=watcher)
        api.cache_export(f"{size}.jsonl", folder, watcher=watcher)
        assert [sum(done) for _, _, done in watcher.stages] == [total for _, total, _ in watcher.stages]
        assert sum(total >= size for _, total, _ in watcher.stages) == 3
        return len(steps)

    monkeypatch.setattr(sqlite3, "connect", counting)
    monkeypatch.setattr(database, "_ROWS_AT_ONCE", 10)
    assert work(2000) < 12 * work(200)
