"""Choosing the frames that are most like the question, spread over time. It follows BOLT's sampling."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from egoqa.harness.core.sample import Sample
from egoqa.harness.methods.base import Steps
from egoqa.harness.methods.embeddings import SIGLIP, embed_frames, exact_vectors
from egoqa.harness.prompting.prompter import Prompter

CANDIDATES = 256  # of a video; a frame list offers all of its frames


def by_question(sample: Sample, prompts: Prompter) -> Steps[Sample | str]:
    """The question with its frames chosen, or a sentence on why it keeps the usual ones."""
    count, model = prompts.frame_count(sample), prompts.settings.frames_model or SIGLIP
    among = prompts.frame_plan.available(sample.clip, max(CANDIDATES, 2 * count)) if sample.clip else len(sample.frames)
    if among <= count:
        return "There are no more frames than --max-frames, so all were shown."
    frames, text = yield [embed_frames(prompts, model, sample, among), prompts.embed(model, sample.question)]
    if not (frames.embeddings and text.embeddings):  # in a dry run, where only their number matters
        return sample.at_indices(range(count), among)
    scores = (exact_vectors(frames) @ exact_vectors(text)[0]).tolist()
    # With square frames, a short video offers some of its frames twice.
    distinct = sorted({time: n for n, time in enumerate(frames.times)}.values()) if sample.clip else range(among)
    return sample.at_indices((distinct[n] for n in spread([scores[n] for n in distinct], count)), among)


def spread(scores: Sequence[float], count: int) -> list[int]:
    """The position of the best score, and others that lie the denser the higher the scores are."""
    low, high = min(scores), max(scores)
    scaled = [(score - low) / (high - low) if high > low else 1.0 for score in scores]
    mass = list(accumulate(value * value * value for value in scaled))
    picks = {scores.index(high)}
    others = min(count, len(scores)) - 1
    for number in range(others):
        wanted = bisect_left(mass, mass[-1] * (number + 0.5) / others)
        free = (position for position in range(len(scores)) if position not in picks)
        picks.add(min(free, key=lambda position: abs(position - wanted)))
    return sorted(picks)
