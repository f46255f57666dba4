"""The store of decoded frames."""

import random
import subprocess
import sys
import time
from pathlib import Path

import pytest
from PIL import Image

from egoqa import api
from egoqa.cache.frames import FrameStore
from kit.tables import write_csv
from kit.videos import pictures_in, write_video

DATABASE = "decoded-frames/cache.db"
# It runs until it is killed, or reads a wrong frame.
CHURN = """
import pathlib, random
from egoqa.cache.frames import FrameStore
store, content = FrameStore(pathlib.Path()), lambda name: random.Random(name).randbytes(50_000)
while names := [str(random.randrange(100)) for _ in range(8)]:
    assert all(store.get(name) in (None, content(name)) for name in names)
    store.put({name: content(name) for name in names})
"""


def content(name):
    return random.Random(name).randbytes(50_000)


def noise(seed):
    return Image.frombytes("RGB", (64, 64), random.Random(seed).randbytes(3 * 64 * 64))


@pytest.fixture
def ask(run, tmp_path):
    write_video(tmp_path / "own/c.mp4", 30)
    write_csv("own/test.csv", [["clip", "question", "A", "B", "answer"], ["c", "Which?", "this", "that", "A"]])
    return lambda model, **settings: run("table", data="own", model=f"openai/{model}", **settings)


@pytest.mark.parametrize("resolution", [None, 40])
def test_another_model_and_the_page_get_the_same_frames_without_opening_the_video(
    ask, server, options, monkeypatch, resolution
):
    ask("first", resolution=resolution)
    fresh = [picture.tobytes() for picture in pictures_in(server.bodies[-1])]
    monkeypatch.delattr("egoqa.harness.media.video.decode")
    monkeypatch.delattr("egoqa.harness.media.video.read_timeline")
    monkeypatch.delattr("egoqa.harness.media.video.measure")
    made = ask("second", resolution=resolution)
    assert server.bodies[-1]["model"] == "second"
    assert [picture.tobytes() for picture in pictures_in(server.bodies[-1])] == fresh
    assert api.view(made.folder, cache=options["cache"])["frames"] == 8


def test_frames_of_one_size_but_made_another_way_are_kept_apart(ask, server, tmp_path):
    write_video(tmp_path / "own/c.mp4", [noise(n) for n in range(3)])
    shown = []
    for settings in ({"max_pixels": 32**2}, {"resolution": 32}, {"resolution": 32, "cache": "other"}):
        ask("m", max_frames=1, out=f"run{len(shown)}", **settings)
        shown += [picture.tobytes() for picture in pictures_in(server.bodies[-1])]
    assert shown[0] != shown[1] == shown[2]


def test_frames_are_counted_and_pruned_but_never_exported(ask, egoqa, options, server):
    ask("m")
    cache = ["--cache", options["cache"]]
    assert api.cache_info(options["cache"])["frames_bytes"] > 8 * 3 * 96 * 64
    assert "Decoded video frames take another" in egoqa("cache", "info", *cache).stdout
    egoqa("cache", "export", "before.jsonl", *cache)
    egoqa("cache", "prune", "--frames", "--dry-run", *cache)
    assert api.cache_info(options["cache"])["frames_bytes"]
    egoqa("cache", "prune", "--frames", "--model", "openai/m", *cache, status=1)
    egoqa("cache", "prune", "--frames", *cache)
    about = api.cache_info(options["cache"])
    assert (about["frames_bytes"], about["calls"]) == (0, 1)
    egoqa("cache", "export", "after.jsonl", *cache)
    assert Path("before.jsonl").read_bytes() == Path("after.jsonl").read_bytes()
    assert ask("other").complete and api.cache_info(options["cache"])["frames_bytes"]


def test_the_oldest_frames_make_room(tmp_path, monkeypatch):
    monkeypatch.setenv("EGOQA_FRAMES_GB", "0.001")
    store = FrameStore(tmp_path)
    for name in map(str, range(60)):
        store.put({name: content(name)})
        assert store.size <= 10**6
    assert (store.get("0"), store.get("59")) == (None, content("59"))


def test_the_store_can_be_turned_off(ask, options, monkeypatch):
    monkeypatch.setenv("EGOQA_FRAMES_GB", "0")
    assert ask("m").complete and not (options["cache"] / DATABASE).exists()
    monkeypatch.setenv("EGOQA_FRAMES_GB", "10GB")
    with pytest.raises(api.EgoqaError, match="EGOQA_FRAMES_GB must be a number"):
        ask("m")


def test_damage_anywhere_loses_frames_and_never_changes_one(tmp_path):
    names, rng, lost = [*"abc"], random.Random(0), 0
    FrameStore(tmp_path).put({name: content(name) for name in names})
    whole = (tmp_path / DATABASE).read_bytes()
    for trial in range(60):
        data = bytearray(whole[: rng.randrange(len(whole))] if trial < 5 else whole)
        for _ in range(40):
            data[rng.randrange(min(len(data), rng.choice([4096, 40_000, 10**6])))] = rng.randrange(256)
        (folder := tmp_path / str(trial) / "decoded-frames").mkdir(parents=True)
        (folder / "cache.db").write_bytes(data)
        store = FrameStore(folder.parent)
        found = [store.get(name) for name in names]
        assert all(value in (None, content(name)) for name, value in zip(names, found, strict=True))
        lost += found.count(None)
        store.put({"new": b"frame"})
    assert lost


def test_a_folder_that_cannot_be_written_keeps_nothing(tmp_path):
    (tmp_path / "decoded-frames").write_text("in the way")
    store = FrameStore(tmp_path)
    store.put({"a": b"frame"})
    assert (store.get("a"), store.size) == (None, 0)


def test_two_processes_that_are_killed_and_pruned_leave_a_sound_store(tmp_path, monkeypatch):
    monkeypatch.setenv("EGOQA_FRAMES_GB", "0.002")
    for _ in range(3):
        workers = [subprocess.Popen([sys.executable, "-c", CHURN], cwd=tmp_path) for _ in range(2)]
        for prune in (True, False):
            while FrameStore(tmp_path).size < 10**6 and all(worker.poll() is None for worker in workers):
                time.sleep(0.01)
            if prune:
                FrameStore(tmp_path).clear()
        for worker in workers:
            worker.kill()
        assert [worker.wait() for worker in workers] == [-9, -9]
    store = FrameStore(tmp_path)
    assert all(store.get(name) in (None, content(name)) for name in map(str, range(100)))
    store.put({"last": b"frame"})
    assert store.get("last") == b"frame" and store.size <= 2 * 10**6
