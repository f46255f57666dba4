"""The plain path: the processor and `generate` on each whole conversation. It fits any architecture."""

import time
from collections.abc import Iterable, Iterator

import torch
from transformers import GenerationConfig, LogitsProcessor, LogitsProcessorList

from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Response
from egoqa.harness.models.base import Failure
from egoqa.harness.models.hf.encoding import PromptEncoder
from egoqa.harness.models.hf.loading import Loaded
from egoqa.harness.models.hf.memory import out_of_memory
from egoqa.harness.models.hf.replies import NO_MEMORY, Answers, Chooser, GrowingReply, LocalRequest, choose


class _Choose(LogitsProcessor):
    def __init__(self, reply: GrowingReply, chooser: Chooser, stop: int) -> None:
        self._reply, self._choose, self._stop = reply, chooser, stop

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        # `generate` may run one step past the end before it looks at the stop token.
        if not self._reply.done:
            self._reply.add(int(self._choose([self._reply], scores)[0]))
        only = torch.full_like(scores, -torch.inf)
        only[0, self._stop if self._reply.done else self._reply.tokens[-1]] = 0
        return only


class Plain:
    rows = 1

    def __init__(self, loaded: Loaded, encoder: PromptEncoder) -> None:
        self._loaded, self._encoder = loaded, encoder
        self.choose: Chooser = choose
        # A checkpoint's own penalties and sampling settings would change what "greedy" means.
        stops = sorted(loaded.stops)
        loaded.model.generation_config = GenerationConfig(
            eos_token_id=stops or None, pad_token_id=encoder.template.breaker, do_sample=False, use_cache=True
        )

    def answer(self, asks: Iterable[tuple[int, LocalRequest]]) -> Iterator[Answers]:
        for number, ask in asks:
            outcome: Response | Failure
            try:
                outcome = self._generate(ask)
            except EgoqaError as error:
                outcome = Failure(str(error))
            except (RuntimeError, MemoryError) as error:
                if not out_of_memory(error):
                    raise
                outcome = NO_MEMORY
            yield [(number, outcome)]

    @torch.inference_mode()
    def _generate(self, ask: LocalRequest) -> Response | Failure:
        start, model, form = time.perf_counter(), self._loaded.model, self._encoder.template.form
        encoded = self._encoder.encode_turns(ask.turns, form.thinking(ask.decoding))
        reply = GrowingReply(self._loaded, form, ask, encoded.length)
        chooser = LogitsProcessorList([_Choose(reply, self.choose, min(self._loaded.stops, default=0))])
        with reply.exact_choices():
            model.generate(**encoded.to(model), max_new_tokens=reply.limit, logits_processor=chooser)
        return reply.outcome(0, time.perf_counter() - start)
