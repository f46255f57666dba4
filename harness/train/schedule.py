"""What the model is shown at each step. It follows from the seed alone, so any process can take it up anywhere."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from random import Random
from typing import NamedTuple

from egoqa.cache.keys import digest
from egoqa.harness.core.chat import Message, Span, say
from egoqa.harness.core.sample import LETTERS, Clip, Sample
from egoqa.harness.prompting.frames import VIDEO_FRAMES
from egoqa.harness.prompting.orders import shuffled
from egoqa.harness.prompting.prompter import Prompter
from egoqa.harness.prompting.references import meanings
from egoqa.harness.train.recipe import Recipe

MARGIN = 0.5  # seconds between the interval and a negative: annotators' bounds are rough, and a frame has a length
_SHORTEST = 0.5
Chat = tuple[Message, ...]

CONTRAST = "contrast"
STAGES = ("easy", "medium", "hard")


class Draw(NamedTuple):
    """Each clip's `interval` is the part to show."""

    positive: Clip
    negatives: list[Clip]


class Sampler:
    """Draws the clips that the contrastive strategy compares: the answer's interval, and negatives."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        # One file can have two names, so files count by their content.
        self._clips = {(s.clip.digest, s.clip.span): (s.video, s.clip) for s in samples if s.clip}

    def draw(self, sample: Sample, count: int, random: Random) -> Draw | None:
        """Half of the negatives from the same video and half from others; all of one kind where the other is lacking.

        None without an interval inside the video, or without anything to draw from.
        """
        clip = sample.clip
        if not clip or not clip.interval:
            return None
        (start, end), (first, last) = clip.interval, self._bounds(clip)
        if start >= last or end < first:
            return None
        free = [(a, b) for a, b in ((first, start - MARGIN), (end + MARGIN, last)) if b - a >= _SHORTEST]
        # Another clip of the same source video may show the same moment.
        others = [c for video, c in self._clips.values() if video != sample.video and c.digest != clip.digest]
        if not free and not others:
            return None
        own = 0 if not free else (count + 1) // 2 if others else count
        places = [(clip, span) for span in random.choices(free, [b - a for a, b in free], k=own)] if own else []
        places += [(other, self._bounds(other)) for other in random.choices(others, k=count - own)]
        wanted = max(_SHORTEST, end - start)
        return Draw(clip, [source._replace(interval=_within(span, wanted, random)) for source, span in places])

    def _bounds(self, clip: Clip) -> Span:
        """The seconds of the file that count as this clip."""
        first, last = clip.span or (0.0, math.inf)
        return max(0.0, first), min(clip.facts.file_seconds if clip.facts else 0.0, last)


def _within(span: Span, wanted: float, random: Random) -> Span:
    """As long as the interval where there is room, so that length gives nothing away."""
    length = min(wanted, span[1] - span[0])
    start = span[0] + random.random() * (span[1] - span[0] - length)
    return start, min(span[1], start + length)


@dataclass(frozen=True)
class Form:
    """The questions as one task asks them. The multi-task strategy has two forms, in the same order."""

    prompts: Prompter
    samples: Sequence[Sample]

    def chat(self, index: int, epoch: int) -> Chat:
        """The zero-shot prompt, and the right reply."""
        sample, settings = self.samples[index], self.prompts.settings
        if settings.shuffles and sample.options and sample.answer:
            order = shuffled(sample, settings.seed, epoch)
            answer = LETTERS[order.index(LETTERS.index(sample.answer))]
            sample = replace(sample, options=tuple(sample.options[i] for i in order), answer=answer)
        system = self.prompts.system(sample.domain, sample.type)
        return (*system, self.prompts.question(sample), self.prompts.answer(sample))


class Term(NamedTuple):
    """One part of a question's loss."""

    name: str
    weight: float
    chats: tuple[Chat, ...]  # one with its reply; for CONTRAST the anchor, the positive and the negatives


@dataclass(frozen=True)
class TrainingSchedule:
    recipe: Recipe
    forms: Sequence[Form]
    difficulty: Mapping[str, float] | None = None  # by id, once the curriculum has measured it

    @property
    def samples(self) -> Sequence[Sample]:
        return self.forms[0].samples

    @property
    def seed(self) -> int:
        return self.forms[0].prompts.settings.seed

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.samples) / self.recipe.effective_batch)

    @property
    def steps(self) -> int:
        return self.steps_per_epoch * self.recipe.epochs

    def stages(self) -> list[int]:
        """Each question's index in `STAGES`: thirds by difficulty, or all alike without a curriculum."""
        if (losses := self.difficulty) is None:
            return [0] * len(self.samples)
        ranked = sorted(losses, key=lambda name: (losses[name], name))
        stage = {name: rank * len(STAGES) // len(ranked) for rank, name in enumerate(ranked)}
        return [stage[sample.id] for sample in self.samples]

    def batches(self, epoch: int) -> list[list[int]]:
        """The questions of each step, by index. The last step takes what is left."""
        keys = [(stage, digest([self.seed, epoch, s.id])) for stage, s in zip(self.stages(), self.samples, strict=True)]
        order, size = sorted(range(len(keys)), key=keys.__getitem__), self.recipe.effective_batch
        return [order[start : start + size] for start in range(0, len(order), size)]

    def terms(self, index: int, epoch: int) -> list[Term]:
        """The contrast, if any, comes first."""
        names = ["open" if form.prompts.task.open_ended else "closed" for form in self.forms]
        answers = [
            Term(name if len(names) > 1 else "answer", 1 / len(names), (form.chat(index, epoch),))
            for name, form in zip(names, self.forms, strict=True)
        ]
        contrast = self.contrast(index, epoch) if self.recipe.strategy == "contrastive" else None
        return [contrast, *answers] if contrast else answers

    def contrast(self, index: int, epoch: int) -> Term | None:
        from egoqa.harness.media.video import measure

        sample = self.samples[index]
        draw = self._sampler.draw(sample, self.recipe.negatives, Random(digest([self.seed, epoch, sample.id])))
        if draw is None:
            return None
        answer = dict(zip(sample.letters, sample.options, strict=True)).get(sample.answer or "", sample.answer)
        anchor = say("user", f"{sample.question}\n{meanings(sample.options).get(answer or '', answer)}")
        clips = draw.positive, *(clip._replace(facts=measure(clip)) for clip in draw.negatives)
        shown = [self._clips.media(replace(sample, clip=clip)) for clip in clips]
        return Term(CONTRAST, self.recipe.contrastive_weight, ((anchor,), *((say("user", *parts),) for parts in shown)))

    def noise(self, index: int, epoch: int) -> int:
        """Seeds dropout by the question, so that it is the same in whichever process computes it."""
        return int(digest(["noise", self.seed, epoch, self.samples[index].id])[:15], 16)

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.samples)

    @cached_property
    def _clips(self) -> Prompter:
        prompts = self.forms[0].prompts
        frames = min(self.recipe.clip_frames, prompts.settings.max_frames or VIDEO_FRAMES)
        return Prompter(prompts.task, prompts.settings.replace(video="oracle", max_frames=frames, timestamps="none"))
