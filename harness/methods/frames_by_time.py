"""Choosing the frames around the times that a question names."""

import math
import re
from collections.abc import Sequence

from egoqa.harness.core.chat import Span
from egoqa.harness.core.sample import Sample
from egoqa.harness.prompting.frames import evenly, seconds_of
from egoqa.harness.prompting.prompter import Prompter

_STEP = 0.5  # seconds between the frames that a video offers
_NUMBER = r"\d{1,6}(?:\.\d{1,6})?"
_CLOCK = r"\d{1,2}(?::\d\d){1,2}(?:\.\d{1,6})?"
_TIME = rf"({_CLOCK}(?! ?[ap]\.?m\b)|{_NUMBER} ?(?:s|secs?|seconds?|mins?|minutes?))\b"
_RANGE = rf"({_CLOCK}|{_NUMBER}(?: ?[a-z]{{1,7}})?) ?(?:-|\N{{EN DASH}}|to|and|until) ?{_TIME}"
_INSTANT = re.compile(rf"(?<![\w.])(?:at|around|near|timestamp) (?:time |about |approximately )?{_TIME}")
_SPAN = re.compile(rf"(?<![\w.:])(?<!for ){_RANGE}")
_EDGE = re.compile(rf"\b(up to|until|before|first|after|last) {_TIME}")
_OPTION = re.compile(rf"(?:at |around |from )?(?:{_RANGE}|{_TIME})\.?")
_AND = r"(?:,? and |, | )?"
_NO_UNIT = r"(?=[?,]|\.?$| (?:to|until|and|in|into|mark)\b)"  # the last unit may be left out, as in "at 1 minute 30"
_SECOND = r"[0-5]?\d(?:\.\d{1,6})?"
_COMPOUND = re.compile(
    rf"(?<![\w.:])(?=\d)(?:(?P<hours>{_NUMBER}) ?(?:hours?|hrs?|h)(?![a-z]))?"
    rf"(?:{_AND}({_NUMBER})(?: ?(?:minutes?|mins?\.?|m)(?![a-z])|(?(hours){_NO_UNIT}|(?!))))?"
    rf"(?:{_AND}({_SECOND}) ?(?:seconds?|secs?|s)\b| ?({_SECOND}){_NO_UNIT})?"
)
_ASKS_WHEN = re.compile(r"\b(when|timestamp|moment|at what [a-z ]{0,20}time)\b")


def by_time(sample: Sample, prompts: Prompter, seconds: float | None, whole_times: bool) -> Sample | str:
    """The question with its frames chosen, or a sentence on why it keeps the usual ones. `seconds` are its video's."""
    if sample.clip:
        length = seconds or 0.0
        times = [_STEP * number for number in range(math.ceil(length / _STEP))]
    else:
        times = [frame.time for frame in sample.frames]
        length = seconds_of(sample.frames)
    if not (times and (spans := [span for span in named_times(sample, length, whole_times) if span[0] <= length])):
        return "No time within the video is named, so evenly spaced frames were shown."
    picks = around(times, spans, prompts.frame_count(sample))
    return sample.at_times(times[n] for n in picks) if sample.clip else sample.at_indices(picks, len(times))


def named_times(sample: Sample, length: float, whole_times: bool = True) -> list[Span]:
    """The most precise of: instants in the question, times that are offered as options, and spans in the question.

    Without `whole_times`, "1 minute 30 seconds" is a minute, which replays of run format 2 need.
    """
    question, options = " ".join(sample.question.lower().split()), [text.lower().strip() for text in sample.options]
    if whole_times:
        texts = (re.sub(r"(minutes?) and a half", r"\1 30 s", text) for text in (question, *options))
        question, *options = (_COMPOUND.sub(_in_seconds, text) for text in texts)
    spans = [_span(*found.groups()) for found in _SPAN.finditer(question)]
    rest = _SPAN.sub("", question)
    if instants := [_span(time, time) for time in _INSTANT.findall(rest)]:
        return instants
    offered = [found for text in options if (found := _OPTION.fullmatch(text))]
    if offered and len(offered) == len(sample.options) and _ASKS_WHEN.search(question):
        return [_span(found[1] or found[3], found[2] or found[3]) for found in offered]
    for word, time in _EDGE.findall(rest):
        edge = _seconds(time)
        spans.append({"after": (edge, length), "last": (length - edge, length)}.get(word, (0.0, edge)))
    return spans


def around(times: Sequence[float], spans: Sequence[Span], count: int) -> list[int]:
    """The positions of the times in each span, or else of the nearest. If `count` allows, also one on each side."""
    inner: set[int] = set()
    outer: set[int] = set()
    for start, end in spans:
        before = [n for n, time in enumerate(times) if time < start][-1:]
        after = [n for n, time in enumerate(times) if time > end][:1]
        inside = [n for n, time in enumerate(times) if start <= time <= end]
        inner.update(inside or [min(before + after, key=lambda n: abs(times[n] - (start + end) / 2))])
        outer.update(before + after)
    return sorted(inner | outer) if len(inner | outer) <= count else list(evenly(sorted(inner), count))


def _in_seconds(found: re.Match[str]) -> str:
    """A time in several units as seconds alone."""
    hours, minutes, seconds = parts = found[1], found[2], found[3] or found[4]
    before, after = found.string[: found.start()], found.string[found.end() :]
    is_span = " and " in found[0] and before.endswith("between ") and not after.startswith(" and ")
    if is_span or parts.count(None) > 1:
        return found[0]
    total = float(hours or 0) * 3600 + float(minutes or 0) * 60 + float(seconds or 0)
    # In "from 1 to 2 minutes 30", the first number takes its unit from the second.
    return f"{total / 60:.6f} min" if re.search(r"(from|between) [\d.]+ \w+ $", before) else f"{total:.3f} s"


def _span(first: str, last: str) -> Span:
    start, end = _seconds(first if not first[-1].isdigit() or "min" not in last else f"{first} min"), _seconds(last)
    return min(start, end), max(start, end)


def _seconds(time: str) -> float:
    parts = [float(part) for part in re.findall(_NUMBER, time)]
    total = sum(part * 60**place for place, part in enumerate(reversed(parts)))
    return float(total * 60 if "min" in time else total)
