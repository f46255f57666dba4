"""Messages as JSON, the same for ordinary calls and rows of a batch."""

import base64
from typing import Any

from egoqa.cache.keys import Json
from egoqa.harness.core.chat import Decoding, Response, Usage
from egoqa.harness.models.anthropic.provider import LEAST_THINKING, Anthropic
from egoqa.harness.models.base import Job
from egoqa.harness.models.hosted.content import JPEG, EncodedMessage, Encoder, Piece, Uploaded
from egoqa.harness.models.hosted.faults import answered, count, error_text, gave_up, malformed
from egoqa.harness.models.hosted.sharing import Share

_THINKING_BUDGETS = {"minimal": 1024, "low": 1024, "medium": 4096, "high": 16384}


class Writer:
    def __init__(self, provider: Anthropic, encoder: Encoder) -> None:
        self._provider, self._encoder = provider, encoder

    def body(self, job: Job, share: Share, batch: bool = False) -> Json:
        """A batch job's rows may run far apart, so its prefixes are kept for an hour instead of five minutes."""
        provider, decoding = self._provider, job.request.decoding
        lifetime = {"type": "ephemeral"} | ({"ttl": "1h"} if batch else {})
        mark = {"cache_control": lifetime} if provider.spec.context_cache else {}
        turns = [(turn.role, _blocks(turn, mark)) for turn in self._encoder.turns(job, share)]
        body = {
            "model": provider.spec.name,
            "max_tokens": provider.output_limit(decoding),
            "system": [block for role, blocks in turns if role == "system" for block in blocks],
            "messages": [{"role": role, "content": blocks} for role, blocks in turns if role != "system"],
        }
        return {name: value for name, value in body.items() if value} | self._thinking(decoding)

    def _thinking(self, decoding: Decoding) -> Json:
        level, limit = decoding.thinking, self._provider.output_limit(decoding)
        if level is None:
            return {}
        if level == "none":
            return {"thinking": {"type": "disabled"}}
        if not self._provider.facts.thinking_budget:
            return {"thinking": {"type": "adaptive"}, "output_config": {"effort": level}}
        budget = max(LEAST_THINKING, min(_THINKING_BUDGETS[level], limit // 2))
        return {"thinking": {"type": "enabled", "budget_tokens": budget}} if budget < limit else {}


def read(reply: Any) -> Response:
    """Raises a Fault for anything but an answer or a refusal."""
    usage = None
    try:
        usage = _usage(reply.get("usage") or {})
        text = "".join(block["text"] for block in reply["content"] if block["type"] == "text")
        ended, version = reply.get("stop_reason"), reply.get("model")
    except (AttributeError, LookupError, TypeError):
        raise malformed(error_text(reply), usage) from None
    version = version if isinstance(version, str) else None
    if ended == "refusal":
        return Response(text, usage, "blocked", version=version, reason=ended)
    if ended in ("max_tokens", "model_context_window_exceeded"):
        return answered(Response(text, usage, "length", version=version))
    if ended not in ("end_turn", "stop_sequence"):
        raise gave_up(ended, usage)
    return answered(Response(text, usage, version=version))


def _usage(usage: Json) -> Usage:
    """Anthropic's input count leaves out what was read from its cache or written to it."""
    names = ("input", "cache_read_input", "cache_creation_input", "output")
    fresh, cached, written, output = (count(usage.get(f"{name}_tokens")) for name in names)
    if not fresh + cached + written:
        return Usage(reported=False)
    thinking = min(count((usage.get("output_tokens_details") or {}).get("thinking_tokens")), output)
    return Usage(fresh + cached + written, cached, output - thinking, thinking, written)


def _blocks(turn: EncodedMessage, mark: Json) -> list[Json]:
    blocks: list[Json] = []
    for number, piece in enumerate(turn.pieces):
        if not isinstance(piece, str) or piece.strip():  # the service refuses a blank text
            blocks.append(_block(piece))
        if number in turn.marks and blocks:
            blocks[-1] |= mark
    return blocks


def _block(piece: Piece) -> Json:
    if isinstance(piece, str):
        return {"type": "text", "text": piece}
    if isinstance(piece, Uploaded):
        return {"type": "image", "source": {"type": "file", "file_id": piece.name}}
    return {"type": "image", "source": {"type": "base64", "media_type": JPEG, "data": base64.b64encode(piece).decode()}}
