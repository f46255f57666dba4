"""Chat completions as JSON, the same for ordinary calls and rows of a batch."""

import base64
import re
from typing import Any, Literal

from egoqa.cache.keys import Json, digest
from egoqa.harness.core.chat import Decoding, Response, Usage
from egoqa.harness.models.base import Job
from egoqa.harness.models.hosted.content import JPEG, EncodedMessage, Encoder, Piece
from egoqa.harness.models.hosted.faults import (
    answered,
    count,
    error_text,
    gave_up,
    http_fault,
    letter_values,
    malformed,
)
from egoqa.harness.models.hosted.sharing import Share
from egoqa.harness.models.openai.provider import OpenAI

_BLOCKS = re.compile(r"content_filter|(image_)?content_policy_violation|invalid_prompt|data_?inspection_?failed", re.I)
_CUT_OFF = ("length", "max_tokens", "model_length")
_GAVE_UP = re.compile(r"abort|error|insufficient|fail|cancel|timeout|overload", re.I)  # and still answered 200
_MARKS = {
    "breakpoint": {"prompt_cache_breakpoint": {"mode": "explicit"}},
    "cache_control": {"cache_control": {"type": "ephemeral"}},  # Claude through OpenRouter
}


class Writer:
    def __init__(self, provider: OpenAI, encoder: Encoder) -> None:
        self._provider, self._encoder = provider, encoder

    def body(self, job: Job, share: Share) -> Json:
        provider, facts, request = self._provider, self._provider.facts, job.request
        decoding, mark = request.decoding, _MARKS.get(facts.cache) if provider.spec.context_cache else None
        # Reasoning models refuse the older name, and some compatible servers ignore the newer one.
        newer = facts.thinking or provider.spec.provider == "azure" or (provider.at_vendor and not provider.compatible)
        body: Json = {
            "model": provider.spec.name,
            "messages": [_message(turn, decoding.media_resolution, mark) for turn in self._encoder.turns(job, share)],
            "max_completion_tokens" if newer else "max_tokens": provider.output_limit(decoding),
            "temperature": decoding.temperature,
            "seed": decoding.seed,
            "reasoning_effort": decoding.thinking,
        }
        if decoding.choices:
            body |= {"logprobs": True, "top_logprobs": facts.top_logprobs}
        if facts.cache == "breakpoint":  # or the whole prompt is written to the cache, at a surcharge, and never read
            body["prompt_cache_options"] = {"mode": "explicit"}
        if not provider.compatible and (share.cuts or request.shared):
            body["prompt_cache_key"] = _routing_key(job, share)
        return provider.extra_body | {name: value for name, value in body.items() if value is not None}


def _routing_key(job: Job, share: Share) -> str:
    """Calls with one key go to one machine. It is the start up to the first frames, which a growing dialogue keeps."""
    request = job.request
    end = share.cuts[0].end if share.cuts else (request.shared, 0)
    frames = (part for message in request.messages[: end[0] + bool(end[1])] for part in message.parts)
    first = next((part.digest for part in frames if not isinstance(part, str)), None)
    return digest(first or request.prefix)[:32]


def read(status: int, reply: Any, decoding: Decoding, headers: Any = None, compatible: bool = False) -> Response:
    """Raises a Fault for anything but an answer or a block."""
    error = reply.get("error") if isinstance(reply, dict) else None
    code = error.get("code") if isinstance(error, dict) else None
    if status == 400 and _BLOCKS.fullmatch(str(code)):
        return Response("", finish="blocked", reason=code)
    if status == 403 and re.search("moderation|flagged", error_text(reply)):  # OpenRouter's
        return Response("", finish="blocked", reason="moderation")
    if status == 200 and isinstance(code, int) and 400 <= code < 600 and not reply.get("choices"):
        status = code  # the status line had gone out before the provider failed
    if status != 200:
        raise http_fault(status, reply, headers, compatible)
    usage = None
    try:
        usage = _usage(reply.get("usage") or {})
        return answered(_completion(reply, usage, decoding))
    except (AttributeError, LookupError, TypeError, ValueError):
        raise malformed(error_text(reply), usage) from None


def _completion(reply: Json, usage: Usage, decoding: Decoding) -> Response:
    choice = reply["choices"][0]
    message, ended = choice["message"], choice.get("finish_reason")
    if choice.get("error") or _GAVE_UP.search(ended or ""):
        raise gave_up(error_text(choice["error"]) if choice.get("error") else ended, usage)
    text = _text(message.get("content"))
    finish: Literal["stop", "length", "blocked"] = "length" if ended in _CUT_OFF else "stop"
    reason = values = None
    if ended == "content_filter" or message.get("refusal"):
        finish, reason = "blocked", "refusal" if message.get("refusal") else ended
    elif decoding.choices and (text or usage.output or choice.get("logprobs")):
        first = ((choice.get("logprobs") or {}).get("content") or [{}])[0]
        top = [(item["token"], float(item["logprob"])) for item in first.get("top_logprobs") or ()]
        finish, values = "stop", letter_values(top, decoding.choices, usage)
    elif finish == "stop" and not text.strip():
        # A server's reasoning parser takes all of a reply for thoughts if the model never closes them.
        text = _text(message.get("reasoning_content")) or _text(message.get("reasoning")) or text
    version = reply.get("model") if isinstance(reply.get("model"), str) else None
    flex = reply.get("service_tier") == "flex"
    return Response(text, usage, finish, version=version, values=values, batch=flex, reason=reason)


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part["type"] in ("text", "output_text"))
    if not isinstance(content, str | None):
        raise TypeError
    return content or ""


def _usage(usage: Json) -> Usage:
    prompt, completion = count(usage.get("prompt_tokens")), count(usage.get("completion_tokens"))
    if not prompt or usage.get("completion_tokens") is None:
        return Usage(reported=False)
    details = usage.get("prompt_tokens_details") or {}
    cached = min(count(details.get("cached_tokens")), prompt)
    written = min(count(details.get("cache_write_tokens")), prompt - cached)
    thinking = count((usage.get("completion_tokens_details") or {}).get("reasoning_tokens"))
    # Some compatible servers leave reasoning out of the completion's count, but not out of the total.
    beyond = max(count(usage.get("total_tokens")) - prompt - completion, 0)
    thinking = max(thinking, beyond)
    return Usage(prompt, cached, max(completion + beyond - thinking, 0), thinking, written)


def _message(turn: EncodedMessage, detail: str | None, mark: Json | None) -> Json:
    texts = [piece for piece in turn.pieces if isinstance(piece, str)]
    marks = turn.marks if mark else set()
    if len(texts) == len(turn.pieces):
        text = "\n".join(texts)
        return {"role": turn.role, "content": [_part(text, None) | mark] if mark and marks else text}
    parts = [_part(piece, detail) for piece in turn.pieces]
    return {"role": turn.role, "content": [p | mark if mark and n in marks else p for n, p in enumerate(parts)]}


def _part(piece: Piece, detail: str | None) -> Json:
    if not isinstance(piece, bytes):
        return {"type": "text", "text": piece}
    image = {"url": f"data:{JPEG};base64,{base64.b64encode(piece).decode()}"}
    return {"type": "image_url", "image_url": image | ({"detail": detail} if detail else {})}
