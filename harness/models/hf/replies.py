"""Choosing a reply's tokens. Both paths use this, so they differ only in how they reach the logits."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.nn.functional import linear

from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Decoding, Phase, Response, Usage
from egoqa.harness.models.base import Failure, Job
from egoqa.harness.models.hf.chat_form import ChatForm
from egoqa.harness.models.hf.families import MAX_TOKENS, SHORTER
from egoqa.harness.models.hf.frames import Turn
from egoqa.harness.models.hf.loading import Loaded
from egoqa.harness.models.hf.memory import peak_memory

NO_MEMORY = Failure(f"out of memory with this request alone; {SHORTER}")

Answers = list[tuple[int, Response | Failure]]

_NOT_A_NUMBER = -1  # in place of a token


class Lineage(NamedTuple):
    """The digests of the messages that later requests are likely to begin with."""

    messages: tuple[str, ...] = ()
    goes_on: bool = False  # it is a turn of a dialogue that is being built

    def follows(self, earlier: "Lineage") -> bool:
        return self.messages[: len(earlier.messages)] == earlier.messages


@dataclass(frozen=True)
class LocalRequest:
    """A request with its frames read. It can go to a machine that lacks the files."""

    turns: list[Turn]
    decoding: Decoding
    seed: int = 0
    lineage: Lineage = field(default_factory=Lineage)

    @classmethod
    def of(cls, job: Job, turns: list[Turn]) -> "LocalRequest":
        request, goes_on = job.request, job.phase == Phase.DIALOGUE
        shared = tuple(message.digest for message in request.messages) if goes_on else request.prefix
        return cls(turns, request.decoding, request.own_seed, Lineage(shared, goes_on))


class GrowingReply:
    def __init__(self, loaded: Loaded, form: ChatForm, ask: LocalRequest, length: int) -> None:
        """Raises if a prompt of this length leaves no room for a reply."""
        self._loaded, self._decoding, self._length, self.seed = loaded, ask.decoding, length, ask.seed
        self._begins_thinking = form.opens_thinking and form.thinking(ask.decoding)
        if (context := loaded.context) and length >= context:
            raise EgoqaError(f"the prompt has {length:,} tokens and the model's context holds {context:,}; {SHORTER}")
        wanted = 1 if ask.decoding.choices else ask.decoding.max_tokens or MAX_TOKENS
        self.limit = min(wanted, context - length) if context else wanted
        self._spellings = {text: _spellings(loaded.processor.tokenizer, text) for text in ask.decoding.choices or ()}
        self.choice_tokens = [token for tokens in self._spellings.values() for token in tokens]
        self.restart()

    def restart(self) -> None:
        self.tokens: list[int] = []
        self.overflowed = False
        self._random: torch.Generator | None = None
        self.scores: torch.Tensor | None = None  # the first token's log-probabilities

    @property
    def remaining(self) -> int:
        return self.limit - len(self.tokens)

    @property
    def done(self) -> bool:
        return self.overflowed or self._stopped or not self.remaining

    @property
    def _stopped(self) -> bool:
        return bool(self.tokens) and self.tokens[-1] in self._loaded.stops

    def add(self, *tokens: int) -> None:
        """Those that come after the reply's end are left out."""
        for token in tokens:
            if not self.done:
                self.overflowed = token == _NOT_A_NUMBER
                self.tokens.append(token)

    @contextmanager
    def exact_choices(self) -> Iterator[None]:
        """Within this block the output layer computes the choices' logits in float32. In 16 bits they often tie."""
        head, tokens = self._loaded.model.get_output_embeddings(), self.choice_tokens
        head = getattr(head, "base_layer", head)  # an adapter adds its own part afterwards

        def again(layer: torch.nn.Linear, inputs: tuple[torch.Tensor], logits: torch.Tensor) -> torch.Tensor:
            logits, bias = logits.float(), None if layer.bias is None else layer.bias[tokens].float()
            exact = linear(inputs[0].to(layer.weight.device).float(), layer.weight[tokens].float(), bias)
            logits[..., tokens] = exact.to(logits.device)
            return logits

        is_plain = isinstance(head, torch.nn.Linear) and head.weight.dtype in (torch.bfloat16, torch.float16)
        with head.register_forward_hook(again) if tokens and is_plain else nullcontext():
            yield

    def own_choice(self, logits: torch.Tensor) -> torch.Tensor | None:
        """The next token, unless that is simply the likeliest."""
        if self._decoding.choices:
            self.scores = logits.float().log_softmax(0)
        elif temperature := self._decoding.temperature:
            self._random = self._random or torch.Generator(logits.device).manual_seed(self.seed)
            weights = ((logits.float() - logits.max()) / temperature).softmax(0)
            # torch.multinomial's own method, without its check of the weights on the host.
            return (weights / torch.empty_like(weights).exponential_(generator=self._random)).argmax()
        return None

    def outcome(self, cached: int, latency: float) -> Response | Failure:
        try:
            return self.response(cached, latency)
        except EgoqaError as error:
            return Failure(str(error))

    def response(self, cached: int, latency: float) -> Response:
        if self.overflowed:
            others = " or ".join(name for name in ("bfloat16", "float32") if name not in str(self._loaded.model.dtype))
            raise EgoqaError(f"the model's output is not a number; try --dtype {others}")
        marks, choices = self._loaded.thinking_marks, self._decoding.choices
        if self.tokens[0] in marks and (choices or self._decoding.thinking == "none"):
            raise EgoqaError("the model began to think, so it cannot take --thinking none or --answer-by logprobs")
        tokens, thought = [] if choices else self.tokens, 0
        if tokens and (self._begins_thinking or tokens[0] in marks):
            # A reply that is cut off while it thinks has no answer, whatever letters its reasoning has weighed.
            thought = next((n + 1 for n, token in enumerate(tokens) if token in marks.values()), len(tokens))
        words = tokens[thought : -1 if self._stopped else None]
        return Response(
            self._loaded.processor.tokenizer.decode(words, skip_special_tokens=True).strip(),
            Usage(self._length, cached, len(tokens) - thought, thought),
            "stop" if self._stopped or choices else "length",
            latency,
            values={choice: self._score(choice) for choice in choices} if choices else None,
            peak_memory=peak_memory(self._loaded.devices),
            device=self._loaded.device_name,
        )

    def _score(self, choice: str) -> float:
        """A letter's two spellings, with and without a space, are summed. Of a word's spellings the best counts."""
        assert self.scores is not None
        if not (tokens := self._spellings[choice]):
            raise EgoqaError(f"the model has no single token for the choice {choice!r}; use --answer-by text")
        scores = self.scores[tokens]
        return (scores.max() if len(choice) > 1 else scores.logsumexp(0)).item()


def _spellings(tokenizer: Any, choice: str) -> list[int]:
    cases = {choice, choice.lower(), choice.capitalize(), choice.upper()} if len(choice) > 1 else {choice}
    encoded = [tokenizer.encode(space + text, add_special_tokens=False) for text in cases for space in ("", " ")]
    tokens = {spelling[0] for spelling in encoded if len(spelling) == 1}
    # SentencePiece puts a space before any text, so the bare form has to be looked up.
    return sorted((tokens | set(tokenizer.convert_tokens_to_ids(list(cases)))) - {None, tokenizer.unk_token_id})


Chooser = Callable[[Sequence[GrowingReply], torch.Tensor], torch.Tensor]


def choose(replies: Sequence[GrowingReply], logits: torch.Tensor) -> torch.Tensor:
    """Each reply's next token, for `GrowingReply.add`. They stay on the device, and nothing here waits for it."""
    best, tokens = logits.max(1)
    for row, reply in enumerate(replies):
        if (token := reply.own_choice(logits[row])) is not None:
            tokens[row] = token
    return torch.where(best.isfinite(), tokens, _NOT_A_NUMBER)
