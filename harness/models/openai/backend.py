"""Chat completions through the OpenAI SDK."""

from collections.abc import Generator, Sequence
from contextlib import suppress
from functools import partial

from egoqa.harness.core.chat import Response
from egoqa.harness.models.base import Context, Job, Result
from egoqa.harness.models.hosted.backend import HostedBackend, Send
from egoqa.harness.models.hosted.faults import Fault, Kind
from egoqa.harness.models.hosted.listing import NoListing
from egoqa.harness.models.hosted.sdk import content
from egoqa.harness.models.hosted.sharing import Round, Share
from egoqa.harness.models.openai import served, wire
from egoqa.harness.models.openai.batch import OpenAIBatches
from egoqa.harness.models.openai.client import SDK, connect
from egoqa.harness.models.openai.model import ChatModel
from egoqa.harness.models.openai.truncation import TruncationGuard

_MANY_FRAMES = 16  # from here on, a prompt is likely to take a call of the guard's


class OpenAIBackend(HostedBackend):
    provider: ChatModel

    def __init__(self, provider: ChatModel, context: Context) -> None:
        key = provider.key()
        super().__init__(provider, context, key)
        self._client = connect(provider, key)
        self._writer = wire.Writer(provider, self.encoder)
        self._guard = _guard_for(provider, context)
        self._down = False

    def prepare(self, job: Job, share: Share, timeout: float) -> Send:
        body = self._writer.body(job, share) | ({"service_tier": "flex"} if self.provider.flex else {})

        def send() -> Response:
            decoding, compatible = job.request.decoding, self.provider.compatible
            try:
                reply = SDK.post(self._client, "/chat/completions", body, timeout)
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
        if any(size.images >= _MANY_FRAMES for size in sizes.values()) and not self.meter.limited:
            largest = max(jobs, key=lambda job: sizes[job.key].tokens)
            yield from super().call_all([largest], plan)
            jobs = [job for job in jobs if job is not largest]
        yield from super().call_all(jobs, plan)

    def call(self, job: Job) -> Response:
        response = super().call(job)
        if self._guard:
            try:
                size = self.provider.size(job.request)
                self._guard.check(job.request, size, response.usage.input, partial(self.count, job))
            except BaseException:
                self.charges.extra(job, response.usage)
                raise
        return response

    def batch_service(self) -> OpenAIBatches | None:
        return OpenAIBatches(self._client, self._writer) if "batch" in self.provider.options else None

    def close(self) -> None:
        super().close()
        self._client.close()


def _guard_for(provider: ChatModel, context: Context) -> TruncationGuard | None:
    """None for the services and servers that refuse a prompt that is too long."""
    if provider.at_vendor or not provider.compatible or provider.facts.refuses_long_prompts:
        return None
    with suppress(NoListing):
        provider.listed = provider.listed or served.read(provider)
    kind = provider.listed.kind if provider.listed else provider.spec.provider
    return None if kind in served.ENGINES else TruncationGuard(kind == served.OLLAMA, context.notify)
