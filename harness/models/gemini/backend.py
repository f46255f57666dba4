"""Gemini through the google-genai SDK: ordinary calls and the Developer API's batch jobs."""

import io
import time
from collections.abc import Collection, Generator, Sequence
from dataclasses import replace
from functools import partial
from typing import IO, cast

from google import genai
from google.genai import types

from egoqa.cache.keys import Json
from egoqa.harness.core.chat import Decoding, Response
from egoqa.harness.models.base import Context, Job, Result
from egoqa.harness.models.gemini import wire
from egoqa.harness.models.gemini.caches import ContextCaches, Leases
from egoqa.harness.models.gemini.provider import Gemini, Vertex
from egoqa.harness.models.hosted.backend import HostedBackend, Send
from egoqa.harness.models.hosted.batch.service import BatchService, BatchState, rows_by
from egoqa.harness.models.hosted.content import JPEG
from egoqa.harness.models.hosted.faults import Fault, Kind, error_text, named, says_cache_gone
from egoqa.harness.models.hosted.sharing import BATCH_HOURS, Round, Share
from egoqa.harness.models.hosted.tickets import BatchCache, Ticket
from egoqa.harness.money.spending import Unaffordable

_ENDED = ("succeeded", "partially succeeded", "failed", "cancelled", "expired")
_BATCH_LIFETIME = BATCH_HOURS * 3600
_INVALID = (3, 9, 400)  # gRPC's two codes for what HTTP calls 400


class GeminiBackend(HostedBackend):
    provider: Gemini

    def __init__(self, provider: Gemini, context: Context) -> None:
        self._client, secret = wire.connect(provider)
        super().__init__(provider, context, secret)
        self._leases = Leases(self._client, self)
        self._caches = ContextCaches(self._leases, self.without_cache)
        self._told = False

    def complete(self, jobs: Sequence[Job]) -> Generator[list[Result], None, None]:
        if batched := [job for job in jobs if self.provider.batched(job)]:
            self._caches.begin(Round())  # a dialogue's caches would only be stored while the job waits
            if obstacle := self.planner.plan(batched, batch=True).obstacle:
                self.without_cache(obstacle)
        yield from super().complete(jobs)

    def call_all(self, jobs: Sequence[Job], plan: Round) -> Generator[list[Result], None, None]:
        if plan.obstacle:
            self.without_cache(plan.obstacle)
        self._caches.begin(plan)
        finished = False
        try:
            yield from super().call_all(jobs, plan)
            finished = True
        finally:
            if not (finished and plan.lasting):
                self._caches.begin(Round())

    def weight(self, job: Job) -> int:
        cut = self.round.shares[job.key].context
        return (super().weight(job) - (cut.size.bytes if cut else 0)) * 3 // 2  # this SDK holds more copies

    def call(self, job: Job) -> Response:
        share = self.round.shares.get(job.key, Share())
        try:
            return super().call(job)
        finally:
            self._caches.ended(share)

    def caches_due(self, share: Share) -> list[str]:
        return self._caches.due(share)

    def attempt(self, job: Job, share: Share, timeout: float) -> Response:
        with self._caches.use(job, share, self.meter.held(self.meter.demand(job))) as cache:
            try:
                return self.paid(job, lambda: self.prepare(job, share, timeout, cache))
            except Fault as fault:
                if not (cache and fault.invalid):
                    raise
                # Only if the request is taken by itself is the cache to blame.
                response = super().attempt(job, share, timeout)
                self._caches.refused(share, fault)
                return response

    def prepare(self, job: Job, share: Share, timeout: float, cache: str | None = None) -> Send:
        system, turns = wire.prompt(self.encoder, job, share, cached=bool(cache))
        config = types.GenerateContentConfig(
            **wire.generation(self.provider, job.request.decoding),
            system_instruction=system,
            cached_content=cache,
            service_tier=types.ServiceTier.FLEX if self.provider.flex else None,
            automatic_continuation=False,  # else the SDK sends, and pays for, further requests without limit
            automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
            http_options=wire.within(timeout),
        )

        def send() -> Response:
            with wire.faults():
                reply = self._client.models.generate_content(model=self.spec.name, contents=list(turns), config=config)
            reply.sdk_http_response = None
            return wire.read(wire.as_json(reply), job.request.decoding)

        return send

    def upload(self, frame: bytes) -> str:
        config = types.UploadFileConfig(mime_type=JPEG, display_name="egoqa")
        with wire.faults():
            return named(self._client.files.upload(file=io.BytesIO(frame), config=config).uri)

    def batch_service(self) -> BatchService | None:
        return None if isinstance(self.provider, Vertex) else GeminiBatches(self._client, self, self._leases)

    def without_cache(self, why: object) -> None:
        if not self._told:
            self._told = True
            self.context.notify(f"Sending shared prefixes without a context cache: {self.scrubber.message(why)}")

    def close(self) -> None:
        super().close()
        self._caches.close()
        self.meter.end_round()
        self._client.close()


class GeminiBatches(BatchService):
    file_bytes = 500_000_000  # the service takes 2 GB, which leaves room for a prefix whose cache is refused
    file_rows = 50_000

    def __init__(self, client: genai.Client, backend: GeminiBackend, leases: Leases) -> None:
        self._client, self._backend, self._leases, self._model = client, backend, leases, backend.spec.name

    def row(self, job: Job, share: Share, cache: str | None) -> Json:
        system, turns = wire.prompt(self._backend.encoder, job, share, cached=bool(cache))
        request = {
            "contents": list(map(wire.as_json, turns)),
            "systemInstruction": wire.as_json(system) if system else None,
            "cachedContent": cache,
            "generationConfig": wire.generation(self._backend.provider, job.request.decoding),
        }
        return {"key": job.key, "request": {name: value for name, value in request.items() if value}}

    def upload(self, file: IO[bytes], token: str) -> str:
        config = types.UploadFileConfig(mime_type="jsonl", display_name=token)
        with wire.faults():
            return named(self._client.files.upload(file=cast(io.IOBase, file), config=config).name)

    def create(self, file: str, token: str) -> str:
        with wire.faults():
            return named(self._client.batches.create(model=self._model, src=file, config={"display_name": token}).name)

    def find(self, ticket: Ticket, others: Collection[str]) -> str | None:
        with wire.faults():
            jobs = self._client.batches.list(config={"page_size": 100})
            return next((job.name for job in jobs if job.display_name == ticket.token), None)

    def status(self, name: str) -> BatchState:
        with wire.faults():
            job = self._client.batches.get(name=name)
            state = named(job.state and job.state.value).partition("_STATE_")[2].replace("_", " ").lower()
        return BatchState(state in _ENDED, state, (job.dest.file_name,) if job.dest and job.dest.file_name else ())

    def download(self, file: str) -> dict[str, Json]:
        with wire.faults():
            return rows_by("key", self._client.files.download(file=file) or b"")

    def read(self, row: Json, decoding: Decoding) -> Response:
        if "response" in row:
            return wire.read(row["response"], decoding)
        text = error_text(problem := row.get("error") or row.get("status") or row)
        status = 400 if isinstance(problem, dict) and problem.get("code") in _INVALID else None
        raise Fault(Kind.CACHE_GONE if says_cache_gone(text) else Kind.REFUSED, text, status=status)

    def discard(self, file: str) -> None:
        with wire.faults():
            self._client.files.delete(name=file)

    def cache_cost(self, share: Share) -> float | None:
        return self._leases.worst(share.context.size, _BATCH_LIFETIME) if share.context else None

    def make_cache(self, group: Sequence[Job], share: Share) -> BatchCache | None:
        """It outlives the process with its job, and is renewed only while a process waits for that."""
        if not share.context:
            return None
        try:
            lease = self._backend.retrier.call(partial(self._leases.make, group[0], share, _BATCH_LIFETIME))
        except Unaffordable:
            return None
        except Fault as fault:
            if fault.kind is Kind.UNREACHABLE:
                raise
            self._backend.without_cache(fault)
            return None
        return BatchCache(lease.name, [job.key for job in group], lease, lease.start + share.hours * 3600)

    def tend_cache(self, cache: BatchCache) -> BatchCache:
        if not cache.lease.due or cache.latest - cache.lease.end < 60:
            return cache
        return replace(cache, lease=self._leases.renew(cache.lease, min(_BATCH_LIFETIME, cache.latest - time.time())))

    def end_cache(self, cache: BatchCache) -> BatchCache:
        return replace(cache, lease=self._leases.close(cache.lease))
