"""What each step shows. None of this needs torch."""

from dataclasses import replace
from random import Random

from hypothesis import given
from hypothesis import strategies as st

from egoqa.harness.core.sample import Clip, ClipFacts, Sample
from egoqa.harness.media.video import read_frames
from egoqa.harness.train.schedule import Sampler
from kit.training import schedule_of


def lasting(seconds, *samples):
    return [replace(s, clip=s.clip._replace(facts=ClipFacts((8, 8), file_seconds=seconds))) for s in samples]


def test_options_move_between_epochs_and_the_answer_follows(hollow, seen):
    schedule = schedule_of(**seen, model=hollow)
    chats = [schedule.forms[0].chat(0, epoch) for epoch in range(8)]
    assert len({chat[1].text for chat in chats}) > 3
    sample = schedule.samples[0]
    assert {chat[-1].text for chat in chats} == {sample.options[sample.letters.index(sample.answer)]}


def test_each_epoch_shows_each_question_once_in_a_seeded_order(hollow, seen):
    def orders(seed):
        schedule = schedule_of(**seen, model=hollow, effective_batch=4, seed=seed)
        return [schedule.batches(epoch) for epoch in range(4)]

    assert all(sorted(full + rest) == [*range(6)] and len(rest) == 2 for full, rest in orders(0))
    assert len({str(order) for order in orders(0)}) > 1
    assert orders(0) == orders(0) != orders(1)


def test_a_curriculum_shuffles_only_within_its_stages(hollow, seen):
    schedule = schedule_of(**seen, model=hollow, effective_batch=2, strategy="curriculum")
    losses = dict(zip((sample.id for sample in schedule.samples), (5.0, 0.1, 3.0, 9.0, 0.2, 2.0), strict=True))
    epochs = [replace(schedule, difficulty=losses).batches(epoch) for epoch in range(6)]
    assert all([set(batch) for batch in batches] == [{1, 4}, {2, 5}, {0, 3}] for batches in epochs)
    assert len(set(map(str, epochs))) > 1


@given(st.floats(0.1, 600), st.floats(0, 1), st.floats(0, 1.2), st.integers(1, 7), st.booleans(), st.integers())
def test_negatives_never_overlap_the_interval(length, begins, lasts, count, alone, seed):
    start = 0.999 * begins * length
    end = start + lasts * length
    sample = Sample("q", "?", video="a", clip=Clip("own", (start, end), "own"))
    relatives = [Sample("r", "?", video="a", clip=Clip("sibling", None, "sibling"))]
    relatives += [Sample("s", "?", video="b", clip=Clip("copy", None, "own"))]
    strangers = [] if alone else [Sample("t", "?", video="c", clip=Clip("other", None, "other"))]
    sample, *others = lasting(length, sample, *relatives, *strangers)
    draw = Sampler([sample, *others]).draw(sample, count, Random(seed))
    room = start >= 1.001 or end <= length - 1.001
    if draw is None:
        assert alone and not room
        return
    assert draw.positive.interval == (start, end) and len(draw.negatives) == count
    for clip in draw.negatives:
        assert clip.path in ("own", "other") and 0 <= clip.interval[0] < clip.interval[1] <= length
        assert clip.path == "other" or clip.interval[1] < start or clip.interval[0] > end
    if room and not alone and count > 1:
        assert {clip.path for clip in draw.negatives} == {"own", "other"}


def test_the_frames_of_negatives_lie_outside_the_interval(hollow, seen):
    schedule = schedule_of(**seen | {"max_frames": 8}, model=hollow, strategy="contrastive")
    for index, sample in enumerate(schedule.samples):
        anchor, *clips = schedule.contrast(index, 0).chats
        assert anchor[0].parts == (f"{sample.question}\n{schedule.forms[0].chat(index, 0)[-1].text}",)
        positive, *negatives = (chat[0].parts[0] for chat in clips)
        (start, end), own = sample.clip.interval, [video for video in negatives if video.digest == positive.digest]
        assert len(own) == 2 and len(negatives) == 4
        assert all(start <= frame.time < end for frame in read_frames(positive))
        assert not any(start <= frame.time < end for video in own for frame in read_frames(video))
        assert schedule.contrast(index, 0) != schedule.contrast(index, 1)


def test_training_shows_frames_in_their_own_shape_each_once(hollow, seen):
    schedule = schedule_of(**seen | {"max_frames": 40, "resolution": 0}, model=hollow, strategy="contrastive")
    videos = [
        schedule.forms[0].chat(0, 0)[1].parts[0],
        *(chat[0].parts[0] for chat in schedule.contrast(0, 0).chats[1:]),
    ]
    assert videos[0].frames == 30
    for video in videos:
        frames = read_frames(video)
        assert len({frame.time for frame in frames}) == len(frames) == video.frames
        assert {frame.picture.size for frame in frames} == {(64, 64)}


def test_negatives_stay_inside_a_clip_s_span():
    own = Sample("q", "?", video="a", clip=Clip("own", (42.0, 44.0), "own", span=(40.0, 50.0)))
    other = Sample("r", "?", video="b", clip=Clip("other", None, "other", span=(95.0, 300.0)))
    own, other = lasting(100.0, own, other)
    negatives = Sampler([own, other]).draw(own, 40, Random(0)).negatives
    bounds = {"own": (40, 50), "other": (95, 100)}
    assert {clip.digest for clip in negatives} == bounds.keys()
    assert all(bounds[c.digest][0] <= c.interval[0] < c.interval[1] <= bounds[c.digest][1] for c in negatives)
