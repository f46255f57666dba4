"""One process's share of each step, with its frames read ahead of the model."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from egoqa.cache.frames import FrameStore
from egoqa.errors import EgoqaError
from egoqa.harness.models.hf.encoding import Encoded, PromptEncoder
from egoqa.harness.models.hf.frames import Reader, Turn
from egoqa.harness.train.schedule import CONTRAST, Term, TrainingSchedule

_AHEAD = 8


class Pass(NamedTuple):
    """One forward and backward pass."""

    question: int  # its index in the schedule
    term: Term
    share: float  # of the step's mean over its questions; 0 where it only keeps this process in step with the others
    noise: int


class Batches:
    def __init__(
        self, schedule: TrainingSchedule, encoder: PromptEncoder, store: FrameStore, rank: int, processes: int
    ) -> None:
        self._schedule, self._encoder, self._rank, self._processes = schedule, encoder, rank, processes
        self._batches = lru_cache(2)(schedule.batches)
        self.passes = lru_cache(2 + _AHEAD)(self._passes)
        self._reader = Reader(encoder.geometry, store)
        self._stream: Iterator[list[Turn] | EgoqaError] = iter(())
        self._next: int | None = None

    def step(self, step: int) -> Iterator[tuple[Pass, list[Encoded]]]:
        if step != self._next:
            later = (self.passes(number) for number in range(step, self._schedule.steps))
            self._stream = self._reader.stream((c for passes in later for p in passes for c in p.term.chats), _AHEAD)
        self._next = step + 1
        for one in self.passes(step):
            yield one, [self._encoded(one) for _ in one.term.chats]

    def close(self) -> None:
        self._reader.close()

    def _passes(self, step: int) -> list[Pass]:
        schedule = self._schedule
        epoch, number = divmod(step, schedule.steps_per_epoch)
        batch = self._batches(epoch)[number]
        passes = []
        # Every process takes the same number of turns. Unlike a sampler's padding, a spare turn counts for nothing.
        for turn in range(math.ceil(len(batch) / self._processes)):
            place = turn * self._processes + self._rank
            index, share = batch[place % len(batch)], 1 / len(batch) if place < len(batch) else 0.0
            terms, noise = schedule.terms(index, epoch), schedule.noise(index, epoch)
            if schedule.recipe.fsdp and schedule.recipe.strategy == "contrastive" and terms[0].name != CONTRAST:
                # Shards are exchanged in every pass, so all processes must make the same passes.
                spare = next(filter(None, (schedule.contrast(other, epoch) for other in range(len(schedule.samples)))))
                passes.append(Pass(index, spare, 0.0, noise))
            passes += [Pass(index, term, share, noise + n) for n, term in enumerate(terms)]
        return passes

    def _encoded(self, one: Pass) -> Encoded:
        if isinstance(turns := next(self._stream), EgoqaError):
            raise EgoqaError(f"{turns} (question {self._schedule.samples[one.question].id})")
        return self._encoder.encode_turns(turns)
