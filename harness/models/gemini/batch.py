"""The Developer API's batch jobs."""

import io
import json
from collections.abc import Collection, Iterator
from typing import IO, cast

from google import genai
from google.genai import types

from egoqa.cache.keys import Json
from egoqa.harness.core.chat import Decoding, Response
from egoqa.harness.models.base import Job
from egoqa.harness.models.gemini import wire
from egoqa.harness.models.gemini.client import faults
from egoqa.harness.models.hosted.batch.service import BatchCaches, BatchService, Status
from egoqa.harness.models.hosted.faults import Fault, Kind, error_text, named, says_cache_gone
from egoqa.harness.models.hosted.sharing import Share
from egoqa.harness.models.hosted.tickets import Ticket

_ENDED = ("succeeded", "partially succeeded", "failed", "cancelled", "expired")
_INVALID = (3, 9, 400)  # gRPC's two codes for what HTTP calls 400


class GeminiBatches(BatchService):
    file_bytes = 500_000_000  # the service takes 2 GB, which leaves room for a prefix whose cache is refused
    file_rows = 50_000

    def __init__(self, client: genai.Client, model: str, writer: wire.Writer, caches: BatchCaches) -> None:
        self._client, self._model, self._writer = client, model, writer
        self.caches = caches

    def row(self, job: Job, share: Share, cache: str | None) -> Json:
        system, turns = self._writer.prompt(job, share, cached=bool(cache))
        request = {
            "contents": list(map(wire.as_json, turns)),
            "systemInstruction": wire.as_json(system) if system else None,
            "cachedContent": cache,
            "generationConfig": self._writer.generation(job.request.decoding),
        }
        return {"key": job.key, "request": {name: value for name, value in request.items() if value}}

    def upload(self, file: IO[bytes], token: str) -> str:
        config = types.UploadFileConfig(mime_type="jsonl", display_name=token)
        with faults():
            return named(self._client.files.upload(file=cast(io.IOBase, file), config=config).name)

    def create(self, file: str, token: str) -> str:
        with faults():
            return named(self._client.batches.create(model=self._model, src=file, config={"display_name": token}).name)

    def find(self, ticket: Ticket, others: Collection[str]) -> str | None:
        with faults():
            jobs = self._client.batches.list(config={"page_size": 100})
            return next((job.name for job in jobs if job.display_name == ticket.token), None)

    def status(self, name: str) -> Status:
        with faults():
            job = self._client.batches.get(name=name)
            state = named(job.state and job.state.value).partition("_STATE_")[2].replace("_", " ").lower()
        return Status(state in _ENDED, state, (job.dest.file_name,) if job.dest and job.dest.file_name else ())

    def download(self, file: str) -> Iterator[tuple[str, Json]]:
        with faults():
            for line in (self._client.files.download(file=file) or b"").splitlines():
                if line.strip():
                    row = json.loads(line)
                    yield row["key"], row

    def read(self, row: Json, decoding: Decoding) -> Response:
        if "response" in row:
            return wire.read(row["response"], decoding)
        text = error_text(problem := row.get("error") or row.get("status") or row)
        status = 400 if isinstance(problem, dict) and problem.get("code") in _INVALID else None
        raise Fault(Kind.CACHE_GONE if says_cache_gone(text) else Kind.REFUSED, text, status=status)

    def discard(self, file: str) -> None:
        with faults():
            self._client.files.delete(name=file)
