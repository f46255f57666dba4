"""The Developer API's batch jobs, and the context caches that their rows refer to."""

import io
import json
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import IO, cast

from google import genai
from google.genai import types

from egoqa.cache.keys import Json
from egoqa.harness.core.chat import Decoding, Response, Usage
from egoqa.harness.models.base import Job
from egoqa.harness.models.gemini import wire
from egoqa.harness.models.gemini.client import faults
from egoqa.harness.models.gemini.leases import Lease, Leases
from egoqa.harness.models.hosted.batch.service import BatchCaches, BatchService, Status
from egoqa.harness.models.hosted.charges import Charges
from egoqa.harness.models.hosted.faults import Fault, Kind, error_text, named, says_cache_gone
from egoqa.harness.models.hosted.meter import Unaffordable
from egoqa.harness.models.hosted.retry import Retrier
from egoqa.harness.models.hosted.sharing import BATCH_HOURS, Share
from egoqa.harness.models.hosted.tickets import Ticket

_ENDED = ("succeeded", "partially succeeded", "failed", "cancelled", "expired")
_INVALID = (3, 9, 400)  # gRPC's two codes for what HTTP calls 400
_LIFETIME = BATCH_HOURS * 3600


class GeminiBatchCaches(BatchCaches):
    """They outlive the process with their job, and are renewed only while one waits for it."""

    def __init__(self, leases: Leases, retrier: Retrier, charges: Charges, without: Callable[[object], None]) -> None:
        self._leases, self._retrier, self._charges, self._without = leases, retrier, charges, without

    def worst(self, share: Share) -> float | None:
        return self._leases.worst(share.context.size, _LIFETIME) if share.context else None

    def make(self, group: Sequence[Job], share: Share) -> Json | None:
        if not share.context:
            return None
        try:
            lease = self._retrier.call(partial(self._leases.make, group[0], share, _LIFETIME))
        except Unaffordable:
            return None
        except Fault as fault:
            if fault.kind is Kind.UNREACHABLE:
                raise
            self._charges.unanswered(fault.usage or Usage())
            self._without(fault)
            return None
        keys, latest = [job.key for job in group], lease.start + share.hours * 3600
        return {"name": lease.name, "keys": keys, "lease": asdict(lease), "latest": latest}

    def tend(self, record: Json) -> Json:
        lease = Lease(**record["lease"])
        if not lease.due or record["latest"] - lease.end < 60:
            return record
        return record | {"lease": asdict(self._leases.renew(lease, min(_LIFETIME, record["latest"] - time.time())))}

    def end(self, record: Json) -> Json:
        return record | {"lease": asdict(self._leases.close(Lease(**record["lease"])))}

    def usage(self, record: Json) -> Usage:
        lease = Lease(**record["lease"])
        return Usage(cache_created=lease.tokens, storage_hours=lease.token_hours(lease.start, lease.end))


class GeminiBatches(BatchService):
    file_bytes = 500_000_000  # the service takes 2 GB, which leaves room for a prefix whose cache is refused
    file_rows = 50_000

    def __init__(self, client: genai.Client, model: str, writer: wire.Writer, caches: GeminiBatchCaches) -> None:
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
