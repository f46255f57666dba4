"""Chat completions through the OpenAI SDK: ordinary calls and the Batch API."""

from collections.abc import Collection, Generator, Sequence
from contextlib import suppress
from functools import partial
from typing import IO

import openai

from egoqa.cache.keys import Json
from egoqa.harness.core.chat import Decoding, Response
from egoqa.harness.models.base import Context, Job, Result
from egoqa.harness.models.hosted.backend import HostedBackend, Send
from egoqa.harness.models.hosted.batch.service import BatchService, BatchState, rows_by
from egoqa.harness.models.hosted.faults import Fault, Kind, error_text, named
from egoqa.harness.models.hosted.listing import NoListing
from egoqa.harness.models.hosted.provider import Hosted
from egoqa.harness.models.hosted.sdk import Sdk, content
from egoqa.harness.models.hosted.sharing import Round, Share
from egoqa.harness.models.hosted.tickets import Ticket
from egoqa.harness.models.openai import served, wire
from egoqa.harness.models.openai.provider import OpenAI
from egoqa.harness.models.openai.truncation import TruncationGuard

_SDK = Sdk(openai, "openai", "OPENAI_CUSTOM_HEADERS")

_MANY_FRAMES = 16  # from here on, a prompt is likely to take a call of the guard's
_ENDED = ("completed", "failed", "expired", "cancelled")


class OpenAIBackend(HostedBackend):
    provider: OpenAI

    def __init__(self, provider: OpenAI, context: Context) -> None:
        key = provider.key()
        super().__init__(provider, context, key)
        self._client = _connect(provider, key)
        self._writer = wire.Writer(provider, self.encoder)
        self._guard = _guard_for(provider, context)
        self._down = False

    def prepare(self, job: Job, share: Share, timeout: float) -> Send:
        body = self._writer.body(job, share) | ({"service_tier": "flex"} if self.provider.flex else {})

        def send() -> Response:
            decoding, compatible = job.request.decoding, self.provider.compatible
            try:
                reply = _SDK.post(self._client, "/chat/completions", body, timeout)
                response = wire.read(reply.status_code, content(reply), decoding, reply.headers, compatible)
            except Fault as fault:
                self._down = self._down or fault.kind in (Kind.UNREACHABLE, Kind.LOST, Kind.BUSY)
                raise
            self.outages, self._down = self.outages + self._down, False
            return response

        return send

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
        return OpenAIBatches(self._client, self._writer) if "batch" in self.provider.options else None

    def close(self) -> None:
        super().close()
        self._client.close()


def _connect(provider: Hosted, key: str | None) -> openai.OpenAI:
    options = _SDK.client_options(provider, key)
    if not _SDK.is_for(provider):
        options["default_headers"] |= {"OpenAI-Organization": openai.Omit(), "OpenAI-Project": openai.Omit()}
    return openai.OpenAI(base_url=provider.endpoint.address, **options)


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

    def __init__(self, client: openai.OpenAI, writer: wire.Writer) -> None:
        self._client = client
        self._writer = writer

    def row(self, job: Job, share: Share, cache: str | None) -> Json:
        body = self._writer.body(job, share)
        return {"custom_id": job.key, "method": "POST", "url": "/v1/chat/completions", "body": body}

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
        return wire.read(reply["status_code"], reply.get("body"), decoding)

    def discard(self, file: str) -> None:
        with _SDK.faults():
            self._client.files.delete(file, timeout=10)
