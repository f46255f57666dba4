import hashlib
import os
from types import SimpleNamespace

import pytest

from egoqa.cache import digests
from egoqa.cache.digests import file_digest
from egoqa.cache.store import Store
from egoqa.harness.core.chat import Video
from egoqa.harness.core.sample import Clip, Frame, Sample
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.media.inventory import hash_media
from egoqa.harness.media.video import read_frames
from kit.caches import Stages
from kit.videos import write_video


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "cache") as opened:
        yield opened


@pytest.fixture
def settled(monkeypatch):
    """Files count as old enough to remember at once, on a file system with a fine clock."""
    monkeypatch.setattr(digests, "_SETTLED_NS", -(10**9))
    monkeypatch.setattr(digests, "_COARSE_TICK_NS", 10**30)


@pytest.fixture
def reads(monkeypatch):
    """The names of the files that get hashed."""
    names, hashing = [], hashlib.file_digest

    def counting(file, kind):
        names.append(os.path.basename(file.name))
        return hashing(file, kind)

    monkeypatch.setattr(hashlib, "file_digest", counting)
    return names


def in_a_new_process(paths, store):
    digests._confirmed.clear()
    (sample,), faults = hash_media([Sample("1", "?", frames=tuple(Frame(str(p), 0) for p in paths))], store, Watcher())
    assert not faults
    return [frame.digest for frame in sample.frames]


def sha(data):
    return hashlib.sha256(data).hexdigest()


def with_times(monkeypatch, path, nanoseconds):
    """The file's times stand still, whatever is done to it."""
    real = os.stat

    def stat(name, **options):
        info = real(name, **options)
        if os.fspath(name) != str(path):
            return info
        kept = {"st_mode": info.st_mode, "st_size": info.st_size, "st_ino": info.st_ino, "st_dev": info.st_dev}
        return SimpleNamespace(**kept, st_mtime_ns=nanoseconds, st_ctime_ns=nanoseconds)

    monkeypatch.setattr(os, "stat", stat)


@pytest.mark.parametrize("in_place", [True, False])
def test_only_an_edited_frame_is_read_again_though_it_keeps_size_and_mtime(tmp_path, store, settled, reads, in_place):
    edited, same = paths = [tmp_path / "edited", tmp_path / "same"]
    edited.write_bytes(b"old"), same.write_bytes(b"same")
    assert in_a_new_process(paths, store) == in_a_new_process(paths, store) == [sha(b"old"), sha(b"same")]
    assert sorted(reads) == ["edited", "same"]

    before, target = edited.stat(), edited if in_place else tmp_path / "new"
    while edited.stat().st_ctime_ns == before.st_ctime_ns:
        target.write_bytes(b"new")
        os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))
        target.replace(edited)
    assert file_digest(edited) == sha(b"new")
    reads.clear()
    assert in_a_new_process(paths, store) == [sha(b"new"), sha(b"same")]
    assert reads == ["edited"]


@pytest.mark.parametrize(
    "changed",
    [
        pytest.param(lambda: digests.time.time_ns() | 1, id="within one tick of the first reading"),
        pytest.param(lambda: 1_700_000_000 * 10**9, id="on a file system with no change time of its own"),
    ],
)
def test_an_edit_that_leaves_every_time_as_it_was_is_noticed(tmp_path, store, monkeypatch, changed):
    path = tmp_path / "frame"
    path.write_bytes(b"old")
    with_times(monkeypatch, path, changed())
    assert in_a_new_process([path], store) == [sha(b"old")]
    path.write_bytes(b"new")
    monkeypatch.setattr(digests, "_SETTLED_NS", 0)  # the next run comes much later
    assert file_digest(path) == sha(b"new")
    assert in_a_new_process([path], store) == [sha(b"new")]


@pytest.mark.parametrize(("kind", "hashed"), [("fuse.gcsfuse", 2), ("fuseblk", 2), ("ext4", 1)])
def test_precise_times_are_not_trusted_on_a_fuse_mount(tmp_path, store, monkeypatch, reads, kind, hashed):
    path, mounts, device = tmp_path / "frame", tmp_path / "mountinfo", tmp_path.stat().st_dev
    path.write_bytes(b"old")
    mounts.write_text(
        "21 1 0:999 / /other rw - fuse.sshfs host: rw\n"
        f"36 1 {os.major(device)}:{os.minor(device)} / /data rw,relatime shared:1 - {kind} bucket rw\n"
    )
    monkeypatch.setattr(digests, "_MOUNTS", mounts)
    monkeypatch.setattr(digests, "_is_fuse", digests._is_fuse.__wrapped__)
    with_times(monkeypatch, path, 1_700_000_000_123_456_789)
    assert in_a_new_process([path], store) == in_a_new_process([path], store) == [sha(b"old")]
    assert len(reads) == hashed


def test_a_clip_is_hashed_once_for_its_key_and_for_its_decoding(tmp_path, store, settled, reads):
    path = str(write_video(tmp_path / "clip.mp4"))
    (sample,), _ = hash_media([Sample("1", "?", clip=Clip(path))], store, Watcher())
    assert len(read_frames(Video(sample.clip.digest, 2, 16, path=path))) == 2
    assert reads == ["clip.mp4"]


def test_progress_counts_bytes_however_the_questions_share_clips(tmp_path):
    for name, megabytes in (("long", 9), ("short", 1)):
        (tmp_path / name).write_bytes(bytes(megabytes * 10**6))
    samples = [Sample(str(n), "?", clip=Clip(str(tmp_path / ("short" if n else "long")))) for n in range(50)]
    hash_media(samples, None, watcher := Stages())
    assert [(total, steps) for _, total, steps in watcher.stages] == [(10, [9, 1])]


def test_what_was_hashed_before_ctrl_c_is_not_hashed_again(tmp_path, store, settled, reads):
    class Interrupting(Watcher):
        def advance(self, steps=1, title=None):
            raise KeyboardInterrupt

    paths = [tmp_path / "first", tmp_path / "second"]
    for path in paths:
        path.write_bytes(bytes(5 * 10**6))
    with pytest.raises(KeyboardInterrupt):
        hash_media([Sample(path.name, "?", clip=Clip(str(path))) for path in paths], store, Interrupting())
    reads.clear()
    in_a_new_process(paths, store)
    assert reads == ["second"]


def test_other_weights_of_the_same_size_are_noticed_where_all_times_are_equal(tmp_path, store, monkeypatch, reads):
    path = tmp_path / "model.safetensors"
    path.write_bytes(b"a" * (5 << 20))
    with_times(monkeypatch, path, 0)
    assert file_digest(path, store) == in_a_new_process([path], store)[0]
    assert len(reads) == 1
    path.write_bytes(other := b"a" * (1 << 20) + b"b" * (4 << 20))
    assert file_digest(path, store) == sha(other)
