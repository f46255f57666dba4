"""Chat completions through the OpenAI SDK: ordinary calls and the Batch API."""

import base64
import re
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import suppress
from functools import partial
from typing import IO, Any, Literal

import openai

from egoqa.cache.keys import Json, digest
from egoqa.harness.core.chat import Decoding, Response, Usage
from egoqa.harness.models.base import Context, Job, Result
from egoqa.harness.models.hosted.backend import HostedBackend, Send
from egoqa.harness.models.hosted.batch.service import BatchService, BatchState, rows_by
from egoqa.harness.models.hosted.content import JPEG, EncodedMessage, Piece
from egoqa.harness.models.hosted.faults import (
    Fault,
    Kind,
    answered,
    count,
    error_text,
    gave_up,
    http_fault,
    letter_values,
    malformed,
    named,
)
from egoqa.harness.models.hosted.listing import NoListing
from egoqa.harness.models.hosted.sdk import Sdk, content
from egoqa.harness.models.hosted.sharing import Round, Share
from egoqa.harness.models.hosted.tickets import Ticket
from egoqa.harness.models.openai import served
from egoqa.harness.models.openai.provider import OpenAI
from egoqa.harness.models.openai.truncation import TruncationGuard

_SDK = Sdk(openai, "openai", "OPENAI_CUSTOM_HEADERS")

_MANY_FRAMES = 16  # from here on, a prompt is likely to take a call of the guard's
_ENDED = ("completed", "failed", "expired", "cancelled")
_BLOCKS = re.compile(r"content_filter|(image_)?content_policy_violation|invalid_prompt|data_?inspection_?failed", re.I)
_CUT_OFF = ("length", "max_tokens", "model_length")
_GAVE_UP = re.compile(r"abort|error|insufficient|fail|cancel|timeout|overload", re.I)  # and still answered 200
_MARKS = {
    "breakpoint": {"prompt_cache_breakpoint": {"mode": "explicit"}},
    "cache_control": {"cache_control": {"type": "ephemeral"}},  # Claude through OpenRouter
}


class OpenAIBackend(HostedBackend):
    provider: OpenAI

    def __init__(self, provider: OpenAI, context: Context) -> None:
        key = provider.key()
        super().__init__(provider, context, key)
        options = _SDK.client_options(provider, key)
        if not _SDK.is_for(provider):
            options["default_headers"] |= {"OpenAI-Organization": openai.Omit(), "OpenAI-Project": openai.Omit()}
        self._client = openai.OpenAI(base_url=provider.endpoint.address, **options)
        self._guard = _guard_for(provider, context)
        self._down = False

    def prepare(self, job: Job, share: Share, timeout: float) -> Send:
        body = self.body(job, share) | ({"service_tier": "flex"} if self.provider.flex else {})

        def send() -> Response:
            decoding, compatible = job.request.decoding, self.provider.compatible
            try:
                reply = _SDK.post(self._client, "/chat/completions", body, timeout)
                response = _read(reply.status_code, content(reply), decoding, reply.headers, compatible)
            except Fault as fault:
                self._down = self._down or fault.kind in (Kind.UNREACHABLE, Kind.LOST, Kind.BUSY)
                raise
            self.outages, self._down = self.outages + self._down, False
            return response

        return send

    def post(self, body: Json, timeout: float, headers: dict[str, str]) -> Any:
        """The server's answer, for a subclass that reads it in its own way. Raises a Fault for an error."""
        reply = _SDK.post(self._client, "/chat/completions", body, timeout, headers=headers)
        if reply.status_code != 200:
            raise http_fault(reply.status_code, content(reply), reply.headers, compatible=True)
        return content(reply)

    def body(self, job: Job, share: Share) -> Json:
        provider, facts, request = self.provider, self.provider.facts, job.request
        decoding, mark = request.decoding, _MARKS.get(facts.cache) if provider.spec.context_cache else None
        # Reasoning models refuse the older name, and some compatible servers ignore the newer one.
        newer = facts.thinking or provider.spec.provider == "azure" or (provider.at_vendor and not provider.compatible)
        body: Json = {
            "model": provider.spec.name,
            "messages": [_message(turn, decoding.media_resolution, mark) for turn in self.encoder.turns(job, share)],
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

    def call_all(self, jobs: Sequence[Job], plan: Round) -> Generator[list[Result], None, None]:
        """The largest prompt goes first: if it arrives whole, so do the others, and if not, the run stops early."""
        sizes = {job.key: self.provider.size(job.request) for job in jobs} if self._guard else {}
        # Under a budget, a call that does not fit must not keep smaller ones waiting.
        if any(size.images >= _MANY_FRAMES for size in sizes.values()) and not self.context.spending.firm:
            largest = max(jobs, key=lambda job: sizes[job.key].tokens)
            yield from super().call_all([largest], plan)
            jobs = [job for job in jobs if job is not largest]
        yield from super().call_all(jobs, plan)

    def call(self, job: Job) -> Response:
        response = super().call(job)
        if self._guard:
            size = self.provider.size(job.request)
            self._guard.check(job.request, size, response.usage.input, partial(self.count, job))
        return response

    def batch_service(self) -> BatchService | None:
        return OpenAIBatches(self._client, self.body) if "batch" in self.provider.options else None

    def close(self) -> None:
        super().close()
        self._client.close()


def _guard_for(provider: OpenAI, context: Context) -> TruncationGuard | None:
    """None for the services and servers that refuse a prompt that is too long."""
    if provider.at_vendor or not provider.compatible or provider.facts.refuses_long_prompts:
        return None
    with suppress(NoListing):
        provider.listed = provider.listed or served.read(provider)
    kind = provider.listed.kind if provider.listed else provider.spec.provider
    return None if kind in served.ENGINES else TruncationGuard(kind == served.OLLAMA, context.notify)


class OpenAIBatches(BatchService):
    file_bytes = 180_000_000  # the service takes 200 MB
    file_rows = 50_000

    def __init__(self, client: openai.OpenAI, body: Callable[[Job, Share], Json]) -> None:
        self._client, self._body = client, body

    def row(self, job: Job, share: Share, cache: str | None) -> Json:
        return {"custom_id": job.key, "method": "POST", "url": "/v1/chat/completions", "body": self._body(job, share)}

    def upload(self, file: IO[bytes], token: str) -> str:
        with _SDK.faults():
            return named(self._client.files.create(file=(f"{token}.jsonl", file), purpose="batch").id)

    def create(self, file: str, token: str) -> str:
        with _SDK.faults():
            batch = self._client.batches.create(
                input_file_id=file, endpoint="/v1/chat/completions", completion_window="24h", metadata={"egoqa": token}
            )
            return named(batch.id)

    def find(self, ticket: Ticket, others: Collection[str]) -> str | None:
        with _SDK.faults():
            batches = self._client.batches.list(limit=100)
            return next((job.id for job in batches if (job.metadata or {}).get("egoqa") == ticket.token), None)

    def status(self, name: str) -> BatchState:
        with _SDK.faults():
            batch = self._client.batches.retrieve(name)
            text = batch.status.replace("_", " ")
            if (counts := batch.request_counts) and counts.total:
                text += f", {counts.completed + counts.failed:,} of {counts.total:,} calls done"
            errors = (batch.errors and batch.errors.data) or []
            if errors:
                text += f": {errors[0].message}"
            files = tuple(file for file in (batch.output_file_id, batch.error_file_id) if file)
            return BatchState(
                batch.status in _ENDED, text, files, any(e.code == "token_limit_exceeded" for e in errors)
            )

    def download(self, file: str) -> dict[str, Json]:
        with _SDK.faults():
            return rows_by("custom_id", self._client.files.content(file).content)

    def read(self, row: Json, decoding: Decoding) -> Response:
        reply = row.get("response")
        if not isinstance(reply, dict) or not isinstance(reply.get("status_code"), int):
            raise Fault(Kind.REFUSED, error_text(row))
        return _read(reply["status_code"], reply.get("body"), decoding)

    def discard(self, file: str) -> None:
        with _SDK.faults():
            self._client.files.delete(file, timeout=10)


def _routing_key(job: Job, share: Share) -> str:
    """Calls with one key go to one machine. It is the start up to the first frames, which a growing dialogue keeps."""
    request = job.request
    end = share.cuts[0].end if share.cuts else (request.shared, 0)
    frames = (part for message in request.messages[: end[0] + bool(end[1])] for part in message.parts)
    first = next((part.digest for part in frames if not isinstance(part, str)), None)
    return digest(first or request.prefix)[:32]


def _read(status: int, reply: Any, decoding: Decoding, headers: Any = None, compatible: bool = False) -> Response:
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
        usage = read_usage(reply.get("usage") or {})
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


def read_usage(usage: Json) -> Usage:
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
