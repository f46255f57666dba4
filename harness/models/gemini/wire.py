"""Requests in the SDK's types, and replies from JSON, the same for ordinary calls and rows of a batch."""

import re
from dataclasses import replace
from typing import Any

from google.genai import types

from egoqa.cache.keys import Json
from egoqa.harness.core.chat import Decoding, Response, Usage
from egoqa.harness.models.base import Job
from egoqa.harness.models.gemini.provider import Gemini
from egoqa.harness.models.hosted.content import JPEG, EncodedMessage, Encoder, Piece, Uploaded
from egoqa.harness.models.hosted.faults import (
    Fault,
    Kind,
    answered,
    count,
    error_text,
    gave_up,
    letter_values,
    malformed,
)
from egoqa.harness.models.hosted.sharing import Share

_Contents = tuple[types.Content | None, list[types.Content]]
"""The system instruction and the turns."""

_THINKING_BUDGETS = {"none": 0, "minimal": 512, "low": 1024, "medium": 4096, "high": 24576}
_LEAST_BUDGET = 128
# The service has judged the content. Any other finish reason that is not a normal end is a fault of its own.
_BLOCKS = re.compile(
    r"(IMAGE_)?(SAFETY|PROHIBITED_CONTENT|RECITATION|OTHER)|BLOCKLIST|SPII|LANGUAGE|ESCALATION|MODEL_ARMOR"
)


class Writer:
    def __init__(self, provider: Gemini, encoder: Encoder) -> None:
        self._provider, self._encoder = provider, encoder

    def prompt(self, job: Job, share: Share, cached: bool) -> _Contents:
        """What follows the context cache, or without one the whole request."""
        return _prompt(self._encoder.turns(job, share, start=share.context.end if cached and share.context else (0, 0)))

    def prefix(self, job: Job, share: Share) -> _Contents:
        """A cache is counted as it is made, so a later request's resolution cannot reach its frames."""
        assert share.context
        return _prompt(self._encoder.turns(job, share, end=share.context.end), job.request.decoding.media_resolution)

    def generation(self, decoding: Decoding) -> Json:
        name, limit = self._provider.spec.name, self._provider.output_limit(decoding)
        temperature = decoding.temperature if self._provider.sends_temperature(decoding) else None
        config: Json = {"maxOutputTokens": limit, "temperature": temperature, "seed": decoding.seed}
        if decoding.thinking and self._provider.facts.thinking_budget:
            budget = min(_THINKING_BUDGETS[decoding.thinking], max(limit // 2, _LEAST_BUDGET))
            config["thinkingConfig"] = {"thinkingBudget": budget}
        elif decoding.thinking:
            config["thinkingConfig"] = {"thinkingLevel": decoding.thinking.upper()}
        if decoding.media_resolution:
            config["mediaResolution"] = f"MEDIA_RESOLUTION_{decoding.media_resolution.upper()}"
        if "-image" in name:  # a picture in the reply would be billed at twenty times the rate
            config["responseModalities"] = ["TEXT"]
        if decoding.choices:
            config |= {"responseLogprobs": True, "logprobs": self._provider.facts.top_logprobs}
        return {setting: value for setting, value in config.items() if value is not None}


def as_json(value: Any) -> Json:
    return dict(value.model_dump(mode="json", by_alias=True, exclude_none=True, warnings=False))


def read(reply: Any, decoding: Decoding) -> Response:
    """Raises a Fault for anything but an answer or a block."""
    usage = None
    try:
        usage = _usage(counts := reply.get("usageMetadata") or {})
        response = answered(_generated(reply, usage, decoding))
    except (AttributeError, LookupError, TypeError, ValueError):
        raise malformed(error_text(reply or "it has no candidate"), usage) from None
    return replace(response, batch=counts.get("serviceTier") == "flex")


def _generated(reply: Json, usage: Usage, decoding: Decoding) -> Response:
    version = reply.get("modelVersion")
    if block := (reply.get("promptFeedback") or {}).get("blockReason"):
        return Response("", usage, "blocked", version=version, reason=str(block))
    if not reply.get("candidates") and usage.reported:
        raise gave_up("it has no candidate", usage)
    candidate = reply["candidates"][0]
    parts = (candidate.get("content") or {}).get("parts") or ()
    text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
    ended = candidate.get("finishReason") or ("STOP" if text else "no finish reason")
    if _BLOCKS.fullmatch(ended):
        return Response(text, usage, "blocked", version=version, reason=ended)
    if ended == "PUP_LIMITED_DISABLED":
        raise Fault(Kind.FATAL, f"Google has limited or disabled the account ({ended})", usage=usage)
    if ended not in ("STOP", "MAX_TOKENS", "CONTINUATION") or (ended == "STOP" and not (text or usage.output)):
        raise gave_up(ended if ended != "STOP" else "it has no text", usage)
    if decoding.choices and text:
        first = ((candidate.get("logprobsResult") or {}).get("topCandidates") or [{}])[0]
        top = [(item.get("token", ""), float(item.get("logProbability", 0))) for item in first.get("candidates", ())]
        return Response(text, usage, version=version, values=letter_values(top, decoding.choices, usage))
    return Response(text, usage, "stop" if ended == "STOP" else "length", version=version)


def _usage(usage: Json) -> Usage:
    prompt, cached, output, thinking, total = (
        count(usage.get(f"{name}TokenCount")) for name in ("prompt", "cachedContent", "candidates", "thoughts", "total")
    )
    if not prompt:
        return Usage(reported=False)
    if thinking and total == prompt + output and output >= thinking:  # the candidates' count has the thoughts in it
        output -= thinking
    return Usage(prompt, min(cached, prompt), output, thinking)


def _prompt(turns: list[EncodedMessage], resolution: str | None = None) -> _Contents:
    system, contents = [], []
    for turn in turns:
        parts = [_part(piece, resolution) for piece in turn.pieces]
        if turn.role == "system":
            system += parts
        else:
            contents.append(types.Content(role="model" if turn.role == "assistant" else "user", parts=parts))
    return types.Content(parts=system) if system else None, contents


def _part(piece: Piece, resolution: str | None) -> types.Part:
    if isinstance(piece, str):
        return types.Part(text=piece)
    level = f"MEDIA_RESOLUTION_{resolution.upper()}" if resolution else None
    if isinstance(piece, Uploaded):
        return types.Part.from_uri(file_uri=piece.name, mime_type=JPEG, media_resolution=level)
    return types.Part.from_bytes(data=piece, mime_type=JPEG, media_resolution=level)
