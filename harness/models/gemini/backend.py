"""Gemini through the google-genai SDK."""

import io
from collections.abc import Generator, Sequence

from google.genai import types

from egoqa.harness.core.chat import Response
from egoqa.harness.models.base import Context, Job, Result
from egoqa.harness.models.gemini import wire
from egoqa.harness.models.gemini.batch import GeminiBatches
from egoqa.harness.models.gemini.caches import ContextCaches, GeminiBatchCaches, Leases
from egoqa.harness.models.gemini.client import connect, faults, within
from egoqa.harness.models.gemini.provider import Gemini, Vertex
from egoqa.harness.models.hosted.backend import HostedBackend, Send
from egoqa.harness.models.hosted.content import JPEG
from egoqa.harness.models.hosted.faults import Fault, named
from egoqa.harness.models.hosted.sharing import Round, Share


class GeminiBackend(HostedBackend):
    provider: Gemini

    def __init__(self, provider: Gemini, context: Context) -> None:
        self._client, secret = connect(provider)
        super().__init__(provider, context, secret)
        self._writer = wire.Writer(provider, self.encoder)
        self._leases = Leases(self._client, provider, self._writer, self.meter, self.retrier)
        self._caches = ContextCaches(self._leases, self._without_cache)
        self._told = False

    def complete(self, jobs: Sequence[Job]) -> Generator[list[Result], None, None]:
        if batched := [job for job in jobs if self.provider.batched(job)]:
            self._caches.begin(Round())  # a dialogue's caches would only be stored while the job waits
            if obstacle := self.planner.plan(batched, batch=True).obstacle:
                self._without_cache(obstacle)
        yield from super().complete(jobs)

    def call_all(self, jobs: Sequence[Job], plan: Round) -> Generator[list[Result], None, None]:
        if plan.obstacle:
            self._without_cache(plan.obstacle)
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
        system, turns = self._writer.prompt(job, share, cached=bool(cache))
        config = types.GenerateContentConfig(
            **self._writer.generation(job.request.decoding),
            system_instruction=system,
            cached_content=cache,
            service_tier=types.ServiceTier.FLEX if self.provider.flex else None,
            automatic_continuation=False,  # else the SDK sends, and pays for, further requests without limit
            automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
            http_options=within(timeout),
        )

        def send() -> Response:
            with faults():
                reply = self._client.models.generate_content(model=self.spec.name, contents=list(turns), config=config)
            reply.sdk_http_response = None
            return wire.read(wire.as_json(reply), job.request.decoding)

        return send

    def upload(self, frame: bytes) -> str:
        config = types.UploadFileConfig(mime_type=JPEG, display_name="egoqa")
        with faults():
            return named(self._client.files.upload(file=io.BytesIO(frame), config=config).uri)

    def batch_service(self) -> GeminiBatches | None:
        if isinstance(self.provider, Vertex):
            return None
        caches = GeminiBatchCaches(self._leases, self.retrier, self._without_cache)
        return GeminiBatches(self._client, self.spec.name, self._writer, caches)

    def _without_cache(self, why: object) -> None:
        if not self._told:
            self._told = True
            self.context.notify(f"Sending shared prefixes without a context cache: {self.scrubber.message(why)}")

    def close(self) -> None:
        super().close()
        self._caches.close()
        self.meter.end_round()
        self._client.close()
