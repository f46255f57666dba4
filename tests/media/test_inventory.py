from PIL import Image as Pillow

from egoqa.harness.core.chat import Image
from egoqa.harness.core.sample import Clip, Frame, Sample
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.media.inventory import fault_messages, hash_media, measure_clips, undecodable


def test_faults_are_given_by_path_with_causes_that_name_no_path(tmp_path):
    good, cut, gone, clip = (str(tmp_path / name) for name in ("good.png", "cut.png", "gone.png", "clip.mp4"))
    Pillow.effect_noise((64, 64), 50).save(good)
    (tmp_path / "cut.png").write_bytes((tmp_path / "good.png").read_bytes()[:200])
    (tmp_path / "clip.mp4").write_text("not a video")
    samples = [
        Sample("1", "?", frames=(Frame(good, 0), Frame(cut, 1))),
        Sample("2", "?", frames=(Frame(gone, 0),)),
        Sample("3", "?", clip=Clip(clip)),
    ]

    hashed, missing = hash_media(samples, None, Watcher())
    assert missing == {gone: "No such file or directory"}
    assert [bool(frame.digest) for sample in hashed for frame in sample.frames] == [True, True, False]
    assert fault_messages(missing, samples) == [f"{gone}: No such file or directory (question 2)"]

    damaged = undecodable([Image(frame.digest, None, frame.path) for frame in hashed[0].frames], Watcher())
    damaged |= measure_clips(hashed, None, Watcher())[1]
    assert list(damaged) == [cut, clip]
    assert not any(str(tmp_path) in cause for cause in damaged.values())
