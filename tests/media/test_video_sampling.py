"""Properties of the choice of frames."""

from dataclasses import replace
from fractions import Fraction
from itertools import accumulate, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from egoqa.harness.core.chat import Video
from egoqa.harness.media.video.timeline import NoFrames, Timeline, allowed, choose

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
counts = st.integers(1, 40)


@st.composite
def timelines(draw):
    gaps = draw(st.lists(st.integers(1, 50), min_size=1, max_size=30))
    *ticks, end = accumulate(gaps, initial=draw(st.integers(-100, 1000)))
    return Timeline(ticks, ticks[:1], end, Fraction(1, 30))


@seeded
@given(timelines(), counts, st.integers(0, 600), st.integers(0, 900), st.booleans())
def test_frames_are_on_the_right_side_of_the_interval(timeline, count, offset, length, outside):
    start = timeline.ticks[0] + offset
    end = start + length
    spans = dict(pairwise([*timeline.ticks, timeline.end]))
    showing = {tick for tick, until in spans.items() if until > start and (tick < end or tick <= start)}
    if start == timeline.end:
        showing = {timeline.ticks[-1]}
    begun = {tick for tick in showing if tick >= start}
    allowed = spans.keys() - showing if outside else begun or showing
    request = Video("", count, 8, (offset / 30, (offset + length) / 30), outside)
    if not allowed:
        with pytest.raises(NoFrames):
            choose(timeline, request)
        return
    chosen = choose(timeline, request)
    assert len(chosen) == count
    assert chosen == sorted(chosen)
    assert set(chosen) <= allowed
    # Each frame gets its share of the picks, by how long it is on screen.
    total = sum(spans[tick] - tick for tick in allowed)
    assert all(abs(chosen.count(tick) - count * (spans[tick] - tick) / total) <= 1 for tick in allowed)


@seeded
@given(st.integers(1, 20_000), counts)
def test_at_a_constant_rate_frames_are_evenly_spaced(length, count):
    timeline = Timeline(range(0, 1001 * length, 1001), [0], 1001 * length, Fraction(1, 30_000))
    expected = [(2 * part + 1) * length // (2 * count) * 1001 for part in range(count)]
    assert choose(timeline, Video("", count, 8)) == expected


@seeded
@given(timelines(), counts, st.none() | st.tuples(st.integers(0, 20), st.integers(20, 40)), st.booleans())
def test_frames_in_their_own_shape_never_repeat(timeline, count, window, outside):
    request = Video("", count, window=window, outside=bool(window) and outside, shape=(8, 8))
    try:
        every = {timeline.ticks[number] for run in allowed(timeline, request) for number in run}
    except NoFrames:
        return
    chosen, square = choose(timeline, request), choose(timeline, replace(request, shape=None))
    assert chosen == sorted(set(chosen)) and set(chosen) <= every and len(chosen) == min(count, len(every))
    assert chosen == square or len(set(square)) < count
    alone = [choose(timeline, replace(request, frames=1, indices=(n,), among=count)) for n in range(len(chosen))]
    assert alone == [[tick] for tick in chosen]
