"""Claude through the Anthropic SDK: ordinary calls and Message Batches."""

import base64
from collections.abc import Callable, Collection
from datetime import datetime, timedelta
from functools import partial
from typing import IO, Any

import anthropic
import httpx2
from anthropic.types.messages import MessageBatch

from egoqa.cache.keys import Json
from egoqa.harness.core.chat import Decoding, Response, Usage
from egoqa.harness.models.anthropic.provider import LEAST_THINKING, Anthropic
from egoqa.harness.models.base import Context, Job
from egoqa.harness.models.hosted.backend import HostedBackend, Send
from egoqa.harness.models.hosted.batch.service import BatchService, BatchState, rows_by
from egoqa.harness.models.hosted.content import JPEG, UPLOAD_SECONDS, EncodedMessage, Piece, Uploaded
from egoqa.harness.models.hosted.faults import (
    Fault,
    Kind,
    answered,
    count,
    error_text,
    gave_up,
    http_fault,
    malformed,
    named,
)
from egoqa.harness.models.hosted.sdk import Sdk, content
from egoqa.harness.models.hosted.sharing import Share
from egoqa.harness.models.hosted.tickets import Ticket

_SDK = Sdk(anthropic, "anthropic", "ANTHROPIC_CUSTOM_HEADERS")
_CLOCKS_DIFFER = timedelta(minutes=10)
_THINKING_BUDGETS = {"minimal": 1024, "low": 1024, "medium": 4096, "high": 16384}


class AnthropicBackend(HostedBackend):
    def __init__(self, provider: Anthropic, context: Context) -> None:
        key = provider.key()
        super().__init__(provider, context, key)
        options = _SDK.client_options(provider, key)  # given a key, the SDK looks for no other credentials
        self._client = anthropic.Anthropic(base_url=provider.root, open_telemetry=False, **options)

    def prepare(self, job: Job, share: Share, timeout: float) -> Send:
        body = self.body(job, share)

        def send() -> Response:
            reply = _SDK.post(self._client, "/v1/messages", body, timeout)
            if reply.status_code != 200:
                raise http_fault(reply.status_code, content(reply), reply.headers)
            return _read(content(reply))

        return send

    def body(self, job: Job, share: Share, batch: bool = False) -> Json:
        """A batch job's rows may run far apart, so its prefixes are kept for an hour instead of five minutes."""
        provider, decoding = self.provider, job.request.decoding
        lifetime = {"type": "ephemeral"} | ({"ttl": "1h"} if batch else {})
        mark = {"cache_control": lifetime} if provider.spec.context_cache else {}
        turns = [(turn.role, _blocks(turn, mark)) for turn in self.encoder.turns(job, share)]
        body = {
            "model": provider.spec.name,
            "max_tokens": provider.output_limit(decoding),
            "system": [block for role, blocks in turns if role == "system" for block in blocks],
            "messages": [{"role": role, "content": blocks} for role, blocks in turns if role != "system"],
        }
        return {name: value for name, value in body.items() if value} | self._thinking(decoding)

    def _thinking(self, decoding: Decoding) -> Json:
        level, limit = decoding.thinking, self.provider.output_limit(decoding)
        if level is None:
            return {}
        if level == "none":
            return {"thinking": {"type": "disabled"}}
        if not self.provider.facts.thinking_budget:
            return {"thinking": {"type": "adaptive"}, "output_config": {"effort": level}}
        budget = max(LEAST_THINKING, min(_THINKING_BUDGETS[level], limit // 2))
        return {"thinking": {"type": "enabled", "budget_tokens": budget}} if budget < limit else {}

    def upload(self, frame: bytes) -> str:
        with _SDK.faults():
            file = self._client.files.upload(file=("egoqa.jpg", frame, JPEG), expires_in_seconds=UPLOAD_SECONDS)
            return named(file.id)

    def batch_service(self) -> BatchService:
        return AnthropicBatches(self._client, partial(self.body, batch=True))

    def close(self) -> None:
        super().close()
        self._client.close()


class AnthropicBatches(BatchService):
    """Rows go in the request that starts a job, which takes no label of ours."""

    file_bytes = 100_000_000  # the service takes 256 MB, but the request is held in memory
    file_rows = 100_000

    def __init__(self, client: anthropic.Anthropic, body: Callable[[Job, Share], Json]) -> None:
        self._client, self._body = client, body
        self._request = b""

    def row(self, job: Job, share: Share, cache: str | None) -> Json:
        return {"custom_id": job.key, "params": self._body(job, share)}

    def upload(self, file: IO[bytes], token: str) -> str:
        self._request = b'{"requests":[%b]}' % b",".join(file)
        return ""

    def create(self, file: str, token: str) -> str:
        with _SDK.faults():
            batch = self._client.post("/v1/messages/batches", content=self._request, cast_to=MessageBatch)
            name = named(batch.id)
        self._request = b""
        return name

    def find(self, ticket: Ticket, others: Collection[str]) -> str | None:
        """By its time and size. Rows come back under their calls' keys, so a wrong job could give no wrong answer."""
        since = datetime.fromisoformat(ticket.date) - _CLOCKS_DIFFER
        with _SDK.faults():
            recent = []
            for batch in self._client.messages.batches.list(limit=100):  # the newest first
                if batch.created_at < since:
                    break
                recent += [batch] if batch.id not in others and _rows(batch) == len(ticket.keys) else []
        for batch in reversed(recent):
            if batch.processing_status != "ended" or self.download(batch.id).keys() == set(ticket.keys):
                return batch.id
        return None

    def status(self, name: str) -> BatchState:
        with _SDK.faults():
            batch = self._client.messages.batches.retrieve(name)
            done = _rows(batch) - batch.request_counts.processing
            text = f"{batch.processing_status.replace('_', ' ')}, {done:,} of {_rows(batch):,} calls done"
            ended = batch.processing_status == "ended"
            return BatchState(ended, text, (name,) if ended and batch.results_url else ())

    def download(self, file: str) -> dict[str, Json]:
        """From our own address: the SDK would send the key to whichever one the job names."""
        with _SDK.faults():
            reply = self._client.get(f"/v1/messages/batches/{file}/results", cast_to=httpx2.Response)
            return rows_by("custom_id", reply.content)

    def read(self, row: Json, decoding: Decoding) -> Response:
        result = row.get("result")
        if not isinstance(result, dict) or result.get("type") != "succeeded":
            raise Fault(Kind.REFUSED, error_text(result))
        return _read(result.get("message"))


def _rows(batch: MessageBatch) -> int:
    counts = batch.request_counts
    return counts.processing + counts.succeeded + counts.errored + counts.canceled + counts.expired


def _read(reply: Any) -> Response:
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
