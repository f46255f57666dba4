"""Prefix reuse and batching. A prompt is computed only from where it parts from one that is in memory, and replies
of any groups are decoded together, with a new one joining whenever one ends and the memory allows.
"""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch

from egoqa.errors import EgoqaError
from egoqa.harness.models.base import Failure
from egoqa.harness.models.hf.devices import CPU_ROWS, GPU_ROWS
from egoqa.harness.models.hf.encoding import PromptEncoder
from egoqa.harness.models.hf.frames import Turn
from egoqa.harness.models.hf.loading import Loaded
from egoqa.harness.models.hf.memory import out_of_memory, release_memory
from egoqa.harness.models.hf.replies import NO_MEMORY, Answers, Chooser, GrowingReply, LocalRequest, choose
from egoqa.harness.models.hf.reuse.attention import OwnAttention
from egoqa.harness.models.hf.reuse.forward import Forward, Tip
from egoqa.harness.models.hf.reuse.kv_cache import Computed, Prefixes, SharedKVCache
from egoqa.harness.models.hf.reuse.tokens import Prompt

PIECE = 2048  # tokens in one forward pass
LOOKAHEAD = 8  # prompts that are tokenized ahead of their turn
_SMALLEST_PIECE = 128
_LIKELY_REPLY = 256
_BURST = 32  # steps that are planned at once
_STEPS_UNSEEN = 4  # on a GPU, steps that run before the host looks at their tokens
_WORTH_A_STATE = 16  # tokens


@dataclass(frozen=True)
class _Waiting:
    number: int
    ask: LocalRequest
    prompt: Prompt
    reply: GrowingReply


@dataclass
class _Row:
    request: _Waiting
    computed: Computed
    tip: Tip
    cached: int
    seconds: float = 0.0


class _Throttle:
    """Halves the batch, then the piece, when memory runs out. Grows back, and waits longer after each setback."""

    def __init__(self, rows: int, piece: int) -> None:
        self.rows, self.piece = self._most = rows, piece
        self._patience, self._successes = 2, 0

    def shrink(self, rows: int) -> bool:
        """`rows` were in flight. False if nothing is left to give up."""
        self._patience, self._successes = 2 * self._patience, 0
        if rows > 1:
            self.rows = rows // 2
        elif self.piece > _SMALLEST_PIECE:
            self.rows, self.piece = 1, self.piece // 2
        else:
            self.rows, self.piece, self._patience = *self._most, 2
            return False
        return True

    def succeed(self, replies: int) -> None:
        self._successes += replies
        if self._successes >= self._patience:
            self.rows, self.piece = min(2 * self.rows, self._most[0]), min(2 * self.piece, self._most[1])
            self._successes = 0


class Engine:
    def __init__(
        self, loaded: Loaded, encoder: PromptEncoder, rows: int | None = None, piece: int | None = None
    ) -> None:
        self._on_cpu = loaded.model.device.type == "cpu"
        self.rows = rows or (CPU_ROWS if self._on_cpu else GPU_ROWS)
        self.choose: Chooser = choose
        self._loaded, self._encoder, self._forward = loaded, encoder, Forward(loaded, encoder)
        self._attention = OwnAttention(loaded.model)
        self._throttle = _Throttle(self.rows, piece or PIECE)
        self._forget()

    def answer(self, asks: Iterable[tuple[int, LocalRequest]]) -> Iterator[Answers]:
        """Requests that begin alike should come together."""
        source, waiting = iter(asks), deque[_Waiting]()
        if self._active:  # of a call that was abandoned
            self._forget()
        while True:
            start = time.perf_counter()
            while len(waiting) <= LOOKAHEAD and (item := next(source, None)):
                try:
                    waiting.append(self._prepared(*item))
                except EgoqaError as error:
                    yield [(item[0], Failure(str(error)))]
            if not waiting and not self._active:
                return
            if answers := self._advance(waiting, start):
                yield answers

    def _prepared(self, number: int, ask: LocalRequest) -> _Waiting:
        form = self._encoder.template.form
        prompt = self._forward.tokenizer.prompt(ask.turns, form.thinking(ask.decoding))
        return _Waiting(number, ask, prompt, GrowingReply(self._loaded, form, ask, len(prompt)))

    def _advance(self, waiting: deque[_Waiting], start: float) -> Answers:
        """Read the next prompt if it has room, and otherwise decode. Gives the replies that this ended."""
        source = self._source(waiting[0]) if waiting else None
        in_flight = len(self._active) + (source is not None)
        try:
            with torch.inference_mode(), self._attention.in_use():
                rows = self._decode() if source is None else [self._read(waiting, source)]
        except BaseException as error:
            waiting.extendleft(row.request for row in reversed(self._active))
            self._forget()
            if not out_of_memory(error):
                raise
        else:
            for row in rows:
                row.seconds += (time.perf_counter() - start) / len(rows)
            return self._ended(waiting)
        release_memory()  # only here has the error let go of the failed pass's tensors
        for request in waiting:
            request.reply.restart()
        return [] if self._throttle.shrink(in_flight) else [(waiting.popleft().number, NO_MEMORY)]

    def _forget(self) -> None:
        self._cache, self._active = SharedKVCache(), list[_Row]()
        self._prefixes = Prefixes(self._cache)

    def _source(self, request: _Waiting) -> Computed | None:
        """What this prompt starts from, or None if it must wait for a reply to end."""
        if len(self._active) >= self._throttle.rows:
            return None
        source = self._prefixes.best(request.prompt, (row.computed for row in self._active))
        replies = [request.reply, *(row.request.reply for row in self._active)]
        needed = len(request.prompt) - source.reusable(request.prompt)
        needed += sum(min(reply.remaining, _LIKELY_REPLY) for reply in replies)
        capacity = self._cache.capacity()
        # A wider batch is not worth computing a dialogue again.
        fits = self._prefixes.make_room(capacity - needed, source, protected=capacity / 2 if self._active else 0)
        return source if fits or not self._active else None

    def _read(self, waiting: deque[_Waiting], source: Computed) -> _Row:
        request = waiting[0]
        prompt, reused = request.prompt, source.reusable(request.prompt)
        slots = self._cache.hold(source.slots[:reused])
        if not self._active:  # the part of `source` that this prompt leaves behind may be in its way
            self._prefixes.make_room(self._cache.capacity() - (len(prompt) - reused))
        slots = np.append(slots, self._cache.take(len(prompt) - reused))
        saves = self._branches(waiting, reused) if self._forward.has_states else ()
        with request.reply.exact_choices():
            piece = self._throttle.piece
            computed, tip, logits = self._forward.prompt(self._cache, prompt, slots, source, piece, saves)
        request.reply.add(int(self.choose([request.reply], logits)[0]))
        self._prefixes.keep(request.ask.lineage, computed)
        self._active.append(_Row(waiting.popleft(), computed, tip, reused))
        return self._active[-1]

    def _branches(self, waiting: Sequence[_Waiting], reused: int) -> list[int]:
        """Where later prompts will part from the first: those that are waiting, and its dialogue's next turn."""
        first, *others = waiting
        marks = [other.prompt.marks for other in others]
        if first.ask.lineage.goes_on:
            next_turn = [*first.ask.turns, Turn("assistant", ["Yes."]), Turn("user", ["Why?"])]
            marks.append(self._forward.tokenizer.prompt(next_turn).marks)
        places = [reused]
        for place in sorted(map(first.prompt.shared, marks)):
            if place >= places[-1] + _WORTH_A_STATE:
                places.append(place)
        return places[1:]

    def _decode(self) -> list[_Row]:
        """Steps of all the replies, until one of them ends."""
        replies, tips = [row.request.reply for row in self._active], [row.tip for row in self._active]
        count, capacity = min(_BURST, *(reply.remaining for reply in replies)), self._cache.capacity()
        self._prefixes.make_room(capacity - count * len(replies))
        slots = self._cache.take(count * len(replies)).reshape(len(replies), count)
        tokens = torch.tensor([reply.tokens[-1] for reply in replies], device=self._loaded.model.device)
        unseen, done = [], 0
        with closing(self._forward.steps(self._cache, tips, tokens, slots)) as steps:
            while done < count and not any(reply.done for reply in replies):
                tokens = self.choose(replies, steps.send(tokens.clamp(min=0)) if done else next(steps))
                unseen.append(tokens)
                done += 1
                if self._on_cpu or len(unseen) == _STEPS_UNSEEN or done == count:
                    for reply, new in zip(replies, torch.stack(unseen, 1).tolist(), strict=True):
                        reply.add(*new)
                    unseen = []
        self._cache.release(slots[:, done:].ravel())
        return self._active

    def _ended(self, waiting: deque[_Waiting]) -> Answers:
        ended = [row for row in self._active if row.request.reply.done]
        self._active = [row for row in self._active if not row.request.reply.done]
        for row in ended:
            self._cache.release(row.tip.slots)
        self._throttle.succeed(len(ended))
        if any(row.request.reply.overflowed for row in ended):
            # What is not a number would spread through the masks, so the other replies begin again.
            for row in reversed(self._active):
                row.request.reply.restart()
                waiting.appendleft(row.request)
            self._forget()
        return [(row.request.number, row.request.reply.outcome(row.cached, row.seconds)) for row in ended]
