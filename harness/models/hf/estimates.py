"""What a local model's calls will take, found before its weights are fetched. Importing this needs no torch."""

import math
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from itertools import accumulate

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Image, Message, Part, Request, Usage, Video, say
from egoqa.harness.core.plural import counted
from egoqa.harness.models.base import Job
from egoqa.harness.models.hf import devices, identity
from egoqa.harness.models.hf.families import MAX_TOKENS, SHORTER, Architecture
from egoqa.harness.models.hf.spec import LocalSpec

LIBRARIES = ("torch", "torchvision", "transformers", "accelerate")

_LIKELY_REPLY = 32
_ROLE_TOKENS = 5
_NAMED = 100  # questions that will not fit
_STUB = say("user", "Why?")


class Estimates:
    """By rules of thumb. It remembers the prefixes that it has seen, as the engine would."""

    def __init__(self, spec: LocalSpec, architecture: Architecture, why_rough: str = "") -> None:
        self._spec, self._architecture, self._why_rough = spec, architecture, why_rough
        self._prefixes: dict[tuple[str, ...], int] = {}
        self._computed: set[tuple[str, ...]] = set()

    def usage(self, job: Job) -> Usage:
        request, chain = job.request, tuple(message.digest for message in job.request.messages)
        reused = next((n for n in range(request.shared, 0, -1) if chain[:n] in self._computed), 0)
        if self._spec.reuse:
            self._computed.update((request.prefix, chain))
        output = 0 if request.decoding.choices else min(_LIKELY_REPLY, request.decoding.max_tokens or MAX_TOKENS)
        return Usage(self._prompt_tokens(request), self._prefix_tokens(request.messages[:reused]), output)

    def assumption(self) -> str:
        return f"{self._spec}: four characters to a token, {self._why_rough}, and replies of {_LIKELY_REPLY} tokens."

    def warnings(self) -> list[str]:
        """What the user should know before the weights are fetched."""
        return []

    def groups_that_fit(self) -> int:
        return 1

    def _prompt_tokens(self, request: Request) -> int:
        shared, own = request.messages[: request.shared], request.messages[request.shared :]
        return self._prefix_tokens(shared) + self._count(own)

    def _prefix_tokens(self, messages: Sequence[Message]) -> int:
        if (key := tuple(message.digest for message in messages)) not in self._prefixes:
            self._prefixes[key] = self._count(messages) if messages else 0
        return self._prefixes[key]

    def _count(self, messages: Sequence[Message]) -> int:
        return sum(_ROLE_TOKENS + sum(map(self._part_tokens, message.parts)) for message in messages)

    def _part_tokens(self, part: Part) -> int:
        if isinstance(part, str):
            return len(part) // 4 + 1
        if isinstance(part, Image):
            from egoqa.harness.media.images import image_size

            width, height = image_size(part)
            return self._architecture.frame_tokens(width * height)
        # Qwen's own video input merges frames in pairs.
        frames = (part.frames + 1) // 2 if part.native and not self._architecture.fixed else part.frames
        return frames * (self._architecture.frame_tokens(math.prod(part.frame_size)) + len(part.stamp or "") // 2)


class ExactEstimates(Estimates):
    """By the model's own tokenizer, template, processor and configuration."""

    def __init__(self, spec: LocalSpec, architecture: Architecture, commit: str | None, dtype: str) -> None:
        from egoqa.harness.models.hf.encoding import PromptEncoder, TokenCounter
        from egoqa.harness.models.hf.loading import outline

        super().__init__(spec, architecture)
        self._outline, self._dtype = outline(spec.name, commit), dtype
        self._encoder = PromptEncoder(self._outline)
        self._counter = TokenCounter(self._encoder)
        self._longest = 0  # of the prompts that fit, with its reply
        self._too_long: dict[str, int] = {}
        self._groups: dict[tuple[str, ...], int] = {}  # the prefixes of the final questions
        self._loses_detail = False
        self._stub = self._counter.count([_STUB])

    def usage(self, job: Job) -> Usage:
        self._encoder.template.form.thinking(job.request.decoding)
        try:
            found = super().usage(job)
        except EgoqaError as error:
            raise EgoqaError(f"{job.label}: {error}") from None
        request, context = job.request, self._outline.context or float("inf")
        if found.input >= context:
            self._too_long[job.label] = found.input
        else:
            self._longest = max(self._longest, int(min(context, found.input + (request.decoding.max_tokens or 0))))
        if job.phase.suits_batch_jobs:
            self._groups[request.prefix] = self._prefix_tokens(request.messages[: request.shared])
        if not (self._loses_detail or self._encoder.geometry.unit):
            self._loses_detail = any(map(_is_scaled_down, request.media()))
        return found

    def assumption(self) -> str:
        from egoqa.harness.models.hf.memory import HEADROOM

        # A dry run on a laptop is often for a GPU elsewhere.
        dtype = self._spec.dtype or ("bfloat16" if self._dtype == "float32" else self._dtype)
        weights, each = self._bytes(dtype)
        return (
            f"{self._spec}: counted with its own tokenizer and resize rule, and replies of {_LIKELY_REPLY} tokens. "
            f"In {dtype} it needs about {(weights + each * self._longest + HEADROOM) / 1e9:.1f} GB of GPU memory: "
            f"{weights / 1e9:.1f} GB of weights, {each * self._longest / 1e9:.1f} GB for the longest call "
            f"({self._longest:,} tokens), and room to work in. " + " ".join(self.warnings())
        ).strip()

    def warnings(self) -> list[str]:
        found = []
        if self._too_long:
            names = [label.removeprefix("question ") for label in self._too_long]
            more = f"; and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
            found.append(
                f"{counted(len(names), 'prompt')} of up to {max(self._too_long.values()):,} tokens will not fit the "
                f"model's context of {self._outline.context:,}, and will get the status error: "
                f"{'; '.join(names[:_NAMED])}{more}. To make them fit, {SHORTER}."
            )
        if self._loses_detail:
            found.append(
                "This model brings every frame to a size of its own, so --max-pixels takes detail from a frame "
                "but saves no tokens; --max-pixels 0 keeps the detail."
            )
        return found

    def groups_that_fit(self) -> int:
        """Even the largest prefixes stay in memory together, with as much again left for their questions."""
        from egoqa.harness.models.hf.memory import HEADROOM, spare_main_memory

        weights, each = self._bytes(self._dtype)
        cards = [card.memory - HEADROOM for card in devices.cards(self._spec.device)]
        if not cards:
            room = spare_main_memory() - weights / 2
        else:
            room = (cards[0] if cards[0] > weights else sum(cards)) - weights
        totals = accumulate(sorted(self._groups.values(), reverse=True))
        return max(1, sum(2 * total * each <= room for total in totals))

    def _bytes(self, dtype: str) -> tuple[int, int]:
        """Of the weights, and of one token's keys and values."""
        from egoqa.harness.models.hf.memory import token_bytes, weight_bytes

        return weight_bytes(self._outline.model, dtype), token_bytes(self._outline.model, dtype)

    def _prompt_tokens(self, request: Request) -> int:
        """A prefix is counted once for all the questions behind it."""
        *earlier, last = request.messages
        thinking = self._encoder.template.form.thinking(request.decoding)
        if last.role != "user" or (earlier and earlier[-1].role == "user"):
            return self._counter.count(request.messages, thinking)
        return self._prefix_tokens(earlier) + self._counter.count([last], thinking)

    def _count(self, messages: Sequence[Message]) -> int:
        """What these add to a question that follows them."""
        if messages[-1].role == "user":
            return self._counter.count(messages)
        return self._counter.count([*messages, _STUB]) - self._stub


def estimates_for(spec: LocalSpec, architecture: Architecture, known: Json | None) -> Estimates:
    """Exact where the model's small files can be had. `known` is its identity."""
    if not all(map(find_spec, LIBRARIES)):
        return Estimates(spec, architecture, "as the `local` extra is not installed")
    try:
        commit = (known or {}).get("commit")
        if not identity.is_folder(spec.name) and not (commit := commit or look_up_commit(spec)):
            return Estimates(spec, architecture, "as the hub is out of reach")
        dtype = (known or {}).get("dtype") or spec.dtype or devices.default_dtype(spec.device)
        return ExactEstimates(spec, architecture, commit, dtype)
    except EgoqaError as error:
        return Estimates(spec, architecture, f"as its own tokenizer cannot be had ({error})")


def look_up_commit(spec: LocalSpec) -> str | None:
    """The one step of a dry run that asks the hub. The files that follow are a few megabytes."""
    return (identity.hub_identity(spec.name, spec.revision, online=True) or {}).get("commit")


def _is_scaled_down(part: Image | Video) -> bool:
    from egoqa.harness.media.images import image_size

    if isinstance(part, Video):
        return part.shape not in (None, part.frame_size)
    return image_size(part) != image_size(replace(part, max_pixels=None))
