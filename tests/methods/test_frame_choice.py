"""--frames-by, and how often a run's frames touch the evidence."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from egoqa import api
from egoqa.harness.methods.frame_choice import spread
from egoqa.harness.methods.frames_by_time import around, named_times
from egoqa.harness.runs.record import Shown
from kit.colours import OPTIONS, seen, write_table
from kit.commands import call, flags, prompt_text, without
from kit.data import make_egocross
from kit.training import Listener


def test_a_run_saves_its_frames_times_and_replays_them_without_the_video(flashes, egoqa):
    made = api.run(**flashes, out="run")
    assert [record.shown for record in made.records] == [
        Shown((2, 7, 12, 17, 22, 27, 32, 37), 40, (7, 8), 1),
        Shown((2, 7, 12, 17, 22, 27, 32, 37), 40, (24, 25), 0),
    ]
    evidence = api.summarize(made)["evidence"]
    assert (evidence["touched"], evidence["accuracy_touched"], evidence["accuracy_missed"]) == (0.5, 1, 0)
    shutil.rmtree(flashes["data"])
    assert json.loads(egoqa("replay", "run", "--json").stdout)["evidence"] == evidence
    assert api.summarize(api.score("run"))["evidence"] == evidence
    assert "Touched" in egoqa("replay", "run", "--details").stdout


def test_a_cached_run_has_the_times_without_opening_the_video(flashes):
    first = api.run(**flashes)
    call("run", flashes.pop("task"), *flags(flashes), "--offline", "--out", "again", prelude=without("av", "PIL"))
    assert [record.shown for record in api.read_run("again").records] == [record.shown for record in first.records]


@pytest.mark.parametrize(("video", "touched"), [("oracle", 1), ("without-oracle", 0), ("none", None)])
def test_the_oracle_modes_agree_with_the_rate(flashes, video, touched):
    evidence = api.summarize(api.run(**flashes, video=video, max_frames=50))["evidence"]
    assert (evidence and evidence["touched"]) == touched


def test_times_count_from_a_spans_first_frame(flashes):
    row = {"clip": "one.mp4", "question": "What showed at 4 s?", "start": 20, "end": 30, **OPTIONS}
    write_table(flashes["data"] / "test.csv", [row | {"evidence_start": 24, "evidence_end": 25}])
    assert api.run(**flashes, max_frames=2).records[0].shown == Shown((2, 7), 10, (4, 5), 0)
    by_time = api.run(**flashes, frames_by="time").records[0]
    assert (by_time.shown, by_time.prediction) == (Shown((3, 4), 10, (4, 5), 1), "C")


def test_frames_by_question_finds_the_evidence_and_embeds_a_clip_once(flashes, embedded, server):
    api.run(**flashes, frames_by="question", limit=1)
    assert len(embedded) == 256
    made = api.run(**flashes | {"resolution": 32}, frames_by="question", max_frames=2, out="run")
    assert len(embedded) == 256
    assert (api.summarize(made)["evidence"]["touched"], made.header.settings["frames_model"][:6]) == (1, "embed/")
    assert [len(record.shown.times) for record in made.records] == [2, 2]
    assert any("[Frame at 24.0s]" in prompt_text(body) and "blue" in seen(body) for body in server.bodies)
    shutil.rmtree(flashes["data"])
    assert api.replay("run").ok


@pytest.mark.parametrize(("max_frames", "embedded_frames", "shown"), [(2, 40, 2), (64, 0, 40)])
def test_frames_in_their_own_shape_are_embedded_once_each(flashes, embedded, max_frames, embedded_frames, shown):
    settings = flashes | {"resolution": None, "frames_by": "question", "max_frames": max_frames}
    made = api.run(**settings, out="run")
    assert api.run(**settings, max_pixels=400).complete
    assert len(embedded) == len(set(embedded)) == embedded_frames
    assert [(len(record.shown.times), record.shown.hits) for record in made.records] == [(shown, 1)] * 2
    assert all(video.shape for call in made.calls.values() for video in call.request.media())
    shutil.rmtree(flashes["data"])
    assert api.replay("run").ok


def test_positions_past_a_short_clip_s_frames_count_parts_of_its_time(flashes):
    class Ends(api.Method):
        def request(self, prefix, sample, prompts):
            return super().request(prefix, sample.at_indices([0, 198, 199], 200), prompts)

    made = api.run(**flashes | {"resolution": None}, method=Ends())
    assert (made.records[0].shown.times, made.header.frames["most"]) == ((0, 39), 2)


def test_a_dry_run_counts_the_answers_and_gives_the_rate_only_of_frames_that_it_knows(flashes, embedded, server):
    assert api.estimate(**flashes)["evidence"]["touched"] == 0.5
    blind = api.estimate(**flashes, frames_by="question")
    assert (blind["calls"], blind["at_least"], blind["evidence"], embedded) == (5, False, None, [])
    known = api.estimate(**flashes, frames_by="question", embed=True)
    assert (known["calls"], known["evidence"]["touched"], server.calls) == (2, 1, 0)
    assert api.run(**flashes, frames_by="question").spent.calls == 2
    assert api.estimate(**flashes, embed=True, watcher=(listener := Listener()))["evidence"]["touched"] == 0.5
    assert listener.notes[0].startswith("Not used: --embed")


def test_a_plug_in_gets_the_chosen_frames_and_examples_keep_even_ones(run, embedded, tmp_path):
    class Mine(api.InContext):
        pass

    data = make_egocross(tmp_path / "five", frames=5)
    made = run(method=Mine(), data=data, frames_by="question", max_frames=2, limit=1)
    *examples, question = next(c for c in made.calls.values() if c.phase == "answers").request.messages
    shown = [part.digest for message in examples for part in message.parts if not isinstance(part, str)]
    assert shown == [example.frames[n].digest for example in made.support for n in (0, 4)]
    assert (question.text.count("[Frame at"), len(embedded)) == (2, 5)


def test_frames_by_time_says_which_questions_name_none(flashes):
    api.run(**flashes)
    made = api.run(**flashes, frames_by="time", out="run")
    assert (made.spent.calls, made.records[1].shown.times, made.records[1].correct) == (1, (24, 25), True)
    assert any(remark.startswith("For 1 question: No time") for remark in api.summarize(made)["remarks"])
    shutil.rmtree(flashes["data"])
    assert api.replay("run").ok


def test_a_time_past_the_end_keeps_the_even_frames(flashes):
    write_table(flashes["data"] / "test.csv", [{"clip": "one.mp4", "question": "What is lit at 3:30?", **OPTIONS}])
    assert api.run(**flashes, frames_by="time").records[0].notes


def test_a_damaged_video_is_named_as_without_a_chooser(flashes):
    Path(flashes["data"], "clips/one.mp4").write_bytes(b"not a video")
    with pytest.raises(api.EgoqaError, match=r"one\.mp4"):
        api.run(**flashes, frames_by="time")


def test_a_damaged_candidate_can_be_skipped(run, embedded, tmp_path):
    data = make_egocross(tmp_path / "three", frames=3)
    next(data.glob("egocross_testbed/**/q1/frame_00001.jpg")).write_bytes(b"not a picture")
    made = run(data=data, frames_by="question", max_frames=2, limit=2, skip_damaged=True)
    assert [record.status for record in made.records] == ["error", "answered"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"frames_by": "question"}, "needs --max-frames"),
        ({"frames_by": "question", "max_frames": 1, "frames_model": "openai/stand-in"}, "gives no embeddings"),
    ],
)
def test_a_chooser_that_cannot_work_is_refused(run, embedded, server, settings, message):
    with pytest.raises(api.EgoqaError, match=message):
        run(**settings)
    assert server.calls == 0


@pytest.mark.parametrize(
    ("question", "options", "spans"),
    [
        ("Where was it around timestamp 1.20s (within segment 0.00s-10.00s)?", (), [(1.2, 1.2)]),
        ("What happens from 8s to 15s?", (), [(8, 15)]),
        ("What happens between 1 and 2 minutes?", (), [(60, 120)]),
        ("What happens from 30 s to 1 min?", (), [(30, 60)]),
        ("What is on the table at 1:05?", (), [(65, 65)]),
        ("From what was seen up to 30.00s, what is next?", (), [(0, 30)]),
        ("What did I do in the last 10 seconds?", (), [(90, 100)]),
        ("When, from 0s to 15s, is it taken?", ("1.5s", "2.2-4.2 seconds"), [(1.5, 1.5), (2.2, 4.2)]),
        ("What is on the table at 1 minute 30 seconds?", (), [(90, 90)]),
        ("At 1 min and 5.5 sec, what do I hold?", (), [(65.5, 65.5)]),
        ("What happens from 1m10s to 1 minute, 20 seconds?", (), [(70, 80)]),
        ("What happens between 1 minute and 5 seconds and 1 minute and 9 seconds?", (), [(65, 69)]),
        ("What happens between 1 minute and 30 seconds?", (), [(30, 60)]),
        ("What happens between 1 minute and 90 seconds?", (), [(60, 90)]),
        ("What is there at 1 hour 2 minutes 3 seconds, or at 1h30m?", (), [(3723, 3723), (5400, 5400)]),
        ("What is there at 1 h 5 m, and at 1 hour 30?", (), [(3900, 3900), (5400, 5400)]),
        (
            "Who is at 1 minute 30 in the video, at 1 min. 5 sec. and at 1 minute and a half?",
            (),
            [(90, 90), (65, 65), (90, 90)],
        ),
        ("What happens from 1 minute 30 to 2 minutes?", (), [(90, 120)]),
        ("What happens between 1 minute 10 and 1 minute 40?", (), [(70, 100)]),
        ("What happens from 1 to 2 minutes 30 seconds?", (), [(60, 150)]),
        ("What happens from 1 to 2 hours?", (), []),
        ("What is there at 2 minutes 15?", (), [(135, 135)]),
        ("At 2 minutes, 3 people enter; who is at 5 m?", (), [(120, 120)]),
        ("When is it taken?", ("1 min 5 s", "2 minutes 10 seconds"), [(65, 65), (130, 130)]),
        ("How long did I wait?", ("5 seconds", "10 seconds"), []),
        ("When did I leave?", ("5s", "never"), []),
        ("What did I stir for 5-10 seconds?", (), []),
        ("Who came at 3:30 pm with 2 to 3 spoons from the 1990s?", (), []),
    ],
)
def test_the_times_that_a_question_names(question, options, spans):
    assert named_times(api.Sample("1", question, options), 100) == spans


def test_a_tight_budget_drops_the_neighbours_first():
    times = [0, 2, 4, 6, 8, 10]
    assert [around(times, [(4, 6)], count) for count in (4, 3)] == [[1, 2, 3, 4], [2, 3]]
    assert [around(times, [(5.5, 5.5)], count) for count in (2, 1)] == [[2, 3], [3]]


@given(st.lists(st.floats(-1, 1, width=16), min_size=1, max_size=40), st.integers(1, 12))
def test_spread_gives_distinct_frames_with_the_best_among_them(scores, count):
    picks = spread(scores, count)
    assert len(set(picks)) == min(count, len(scores))
    assert scores.index(max(scores)) in picks


def test_spread_covers_two_peaks_and_a_flat_video():
    assert {n // 50 for n in spread([float(n % 50 in (10, 11)) for n in range(100)], 3)} == {0, 1}
    assert spread([0.2] * 100, 5) == [0, 12, 37, 62, 87]
