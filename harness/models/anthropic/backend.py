"""Claude through the Anthropic SDK: ordinary calls and Message Batches."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import IO

import anthropic
import httpx2
from anthropic.types.messages import MessageBatch

from egoqa.cache.keys import Json
from egoqa.harness.core.chat import Decoding, Response
from egoqa.harness.models.anthropic import wire
from egoqa.harness.models.anthropic.provider import Anthropic
from egoqa.harness.models.base import Context, Job
from egoqa.harness.models.hosted.backend import HostedBackend, Send
from egoqa.harness.models.hosted.batch.service import BatchService, BatchState, rows_by
from egoqa.harness.models.hosted.content import JPEG, UPLOAD_SECONDS
from egoqa.harness.models.hosted.faults import Fault, Kind, error_text, http_fault, named
from egoqa.harness.models.hosted.sdk import Sdk, content
from egoqa.harness.models.hosted.sharing import Share
from egoqa.harness.models.hosted.tickets import Ticket

_SDK = Sdk(anthropic, "anthropic", "ANTHROPIC_CUSTOM_HEADERS")
_CLOCKS_DIFFER = timedelta(minutes=10)


class AnthropicBackend(HostedBackend):
    def __init__(self, provider: Anthropic, context: Context) -> None:
        key = provider.key()
        super().__init__(provider, context, key)
        options = _SDK.client_options(provider, key)  # given a key, the SDK looks for no other credentials
        self._client = anthropic.Anthropic(base_url=provider.root, open_telemetry=False, **options)
        self._writer = wire.Writer(provider, self.encoder)

    def prepare(self, job: Job, share: Share, timeout: float) -> Send:
        body = self._writer.body(job, share)

        def send() -> Response:
            reply = _SDK.post(self._client, "/v1/messages", body, timeout)
            if reply.status_code != 200:
                raise http_fault(reply.status_code, content(reply), reply.headers)
            return wire.read(content(reply))

        return send

    def upload(self, frame: bytes) -> str:
        with _SDK.faults():
            file = self._client.files.upload(file=("egoqa.jpg", frame, JPEG), expires_in_seconds=UPLOAD_SECONDS)
            return named(file.id)

    def batch_service(self) -> BatchService:
        return AnthropicBatches(self._client, self._writer)

    def close(self) -> None:
        super().close()
        self._client.close()


class AnthropicBatches(BatchService):
    """Rows go in the request that starts a job, which takes no label of ours."""

    file_bytes = 100_000_000  # the service takes 256 MB, but the request is held in memory
    file_rows = 100_000

    def __init__(self, client: anthropic.Anthropic, writer: wire.Writer) -> None:
        self._client, self._writer = client, writer
        self._request = b""

    def row(self, job: Job, share: Share, cache: str | None) -> Json:
        return {"custom_id": job.key, "params": self._writer.body(job, share, batch=True)}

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
        return wire.read(result.get("message"))

    def discard(self, file: str) -> None:
        """No file is uploaded."""


def _rows(batch: MessageBatch) -> int:
    counts = batch.request_counts
    return counts.processing + counts.succeeded + counts.errored + counts.canceled + counts.expired
