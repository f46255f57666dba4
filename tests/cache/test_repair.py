import random

import pytest

from egoqa import api
from egoqa.api.caches import cache_repair
from egoqa.cache.database import CacheError
from egoqa.cache.store import Store
from kit.caches import filled, sql, texts_in

PAGE = 4096
# Lengths on both sides of those at which SQLite moves part of a row to further pages.
TEXTS = {f"k{n:03}": f"<{n}>" + "x" * length for n, length in enumerate([9] * 200 + [*range(3600, 8400, 97), 90_000])}


@pytest.fixture
def folder(tmp_path):
    return filled(tmp_path / "c", **TEXTS)


def overwrite(folder, start, data):
    with open(folder / "cache.db", "r+b") as file:
        file.seek(start)
        file.write(data)


@pytest.mark.parametrize("size", [0, 1, 100, PAGE, PAGE * 30 + 7])
def test_a_database_that_was_cut_off_is_neither_sound_nor_taken_for_a_new_one(folder, egoqa, size):
    cut = (folder / "cache.db").read_bytes()[:size]
    (folder / "cache.db").write_bytes(cut)
    for command in (["verify"], ["info"], ["export", "out.jsonl"]):
        assert "cache repair" in egoqa("cache", *command, "--cache", folder, status=1).stderr
    with pytest.raises(CacheError, match="damaged"):
        Store(folder)
    assert (folder / "cache.db").read_bytes() == cut

    assert cache_repair(folder).damaged_copy.read_bytes() == cut
    short = {key for key, text in TEXTS.items() if len(text) < 100 and text.encode() in cut[: size - size % PAGE]}
    assert short <= texts_in(folder).keys()
    assert texts_in(folder).items() <= TEXTS.items()
    assert not api.cache_verify(folder)


@pytest.mark.parametrize("part", ["header", "Cache", "Cache_key_raw", "Settings"])
def test_damage_around_the_entries_loses_none_of_them(folder, egoqa, part):
    with Store(folder) as store:
        store.set_notes({"batches:1": {"job": "paid for"}})
    roots = dict(sql(folder, "SELECT name, rootpage FROM sqlite_master")) | {"header": 1}
    overwrite(folder, (roots[part] - 1) * PAGE, b"\xff" * PAGE)
    assert f"Recovered {len(TEXTS)} calls" in egoqa("cache", "repair", "--cache", folder).stderr
    assert texts_in(folder) == TEXTS
    with Store(folder) as store:
        assert store.note("batches:1") == {"job": "paid for"}


@pytest.mark.parametrize("byte", [b"y", b"\xff"])
def test_one_damaged_reply_is_the_only_loss(folder, byte):
    overwrite(folder, (folder / "cache.db").read_bytes().index(b"<7>x") + 3, byte)
    assert api.cache_verify(folder) == [f"{folder / 'cache.db'}: entry call:k007 is damaged"]
    assert cache_repair(folder).calls == len(TEXTS) - 1
    assert texts_in(folder) == {key: text for key, text in TEXTS.items() if key != "k007"}


def test_random_damage_never_yields_a_wrong_reply(folder):
    rng, whole = random.Random(0), (folder / "cache.db").read_bytes()
    for _ in range(4):
        (folder / "cache.db").write_bytes(whole)
        for _ in range(20):
            overwrite(folder, rng.randrange(len(whole) // PAGE) * PAGE + rng.choice([1, 8, 3000]), rng.randbytes(4))
        assert cache_repair(folder)
        recovered = texts_in(folder)
        assert recovered.items() <= TEXTS.items()
        assert len(recovered) > len(TEXTS) / 2


def test_a_repair_does_not_bring_back_what_was_removed(folder):
    with Store(folder) as store:
        store.set_notes({f"call:{key}": None for key in list(TEXTS)[::2]})
    overwrite(folder, 0, bytes(100))
    assert cache_repair(folder).calls == len(TEXTS) // 2


def test_a_sound_cache_is_left_alone(folder, egoqa):
    before = (folder / "cache.db").read_bytes()
    assert "nothing was changed" in egoqa("cache", "repair", "--cache", folder).stderr
    assert (folder / "cache.db").read_bytes() == before


def test_a_repair_and_a_run_never_lose_each_others_calls(folder):
    with Store(folder) as running:
        sql(folder, "UPDATE Cache SET value = 'lost' WHERE key = 'call:k001'")
        with running.claim(["new"]), pytest.raises(CacheError, match="is storing calls here"):
            cache_repair(folder)
        cache_repair(folder)
        with pytest.raises(CacheError, match="repaired meanwhile"), running.claim(["new"]):
            pass


def test_what_a_repair_cannot_find_comes_back_from_run_folders(run, options, server, egoqa):
    first, cache = run(method="rd", out="first"), options["cache"]
    (cache / "cache.db").write_bytes(b"")
    with pytest.raises(CacheError, match="cut to 0 bytes"):
        run(method="rd", out="second")
    egoqa("cache", "repair", "--cache", cache)
    egoqa("cache", "import", "first", "--cache", cache)
    assert run(method="rd", out="second", offline=True).records == first.records


def test_damage_to_the_settings_is_noticed_though_their_index_is_whole(tmp_path):
    path = filled(tmp_path / "cache", key="A") / "cache.db"
    ((page,),) = sql(path.parent, "SELECT rootpage FROM sqlite_master WHERE name = 'Settings'")
    data = bytearray(path.read_bytes())
    first_pointer = (page - 1) * PAGE + 8
    data[first_pointer : first_pointer + 2] = (2000).to_bytes(2, "big")  # to unused bytes, which read as a row of NULLs
    path.write_bytes(data)
    with pytest.raises(CacheError, match=r"damaged.*egoqa cache repair"):
        Store(path.parent)
