"""Calls to a vLLM server. Prompts are written and replies are read as under `hf/`, so only the engine differs."""

import base64
import io
import math
import sys
import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from transformers import GenerationConfig

from egoqa.cache.keys import Json, digest
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Image, Phase, Response, Video
from egoqa.harness.models.base import Context, Job, Result
from egoqa.harness.models.hf import devices
from egoqa.harness.models.hf.encoding import PromptEncoder, TokenCounter
from egoqa.harness.models.hf.frames import READING_THREADS, Content, Shot, blanked, conversation, media, shots
from egoqa.harness.models.hf.identity import is_fully_tuned, verify
from egoqa.harness.models.hf.loading import Loaded, loading, outline, source_of
from egoqa.harness.models.hf.replies import GrowingReply, LocalRequest
from egoqa.harness.models.hosted.backend import Send
from egoqa.harness.models.hosted.faults import Fault, Kind, gave_up, malformed
from egoqa.harness.models.hosted.sharing import Share
from egoqa.harness.models.hosted.spec import HostedSpec
from egoqa.harness.models.openai.backend import OpenAIBackend, read_usage
from egoqa.harness.models.openai.provider import OpenAI
from egoqa.harness.models.vllm.flags import BASE, TUNED, server_for
from egoqa.harness.models.vllm.keeper import Keeper
from egoqa.harness.models.vllm.server import HOST, Server
from egoqa.harness.models.vllm.spec import Limits, VllmSpec

_HEADROOM = 1.25  # over the plan, in which the turns of a new dialogue are only stand-ins
_TOLERANCE = 0.02  # of a prompt's tokens
_TIMEOUT = 86_400.0  # a call may wait behind many others, and the server's death is noticed without it


class _Connection(OpenAI):
    """The server as the OpenAI back end sees it."""

    options = OpenAI.options - {"batch", "flex"}
    uses_proxy = False

    def __init__(self, model: VllmSpec, server: Server) -> None:
        each = model.batch_size or (devices.GPU_ROWS if devices.cards(model.device) else devices.CPU_ROWS)
        spec = HostedSpec("vllm", model.name, base_url=f"http://{HOST}:{server.port}/v1", timeout=_TIMEOUT)
        super().__init__(spec.replace(concurrency=each * model.workers))
        self.facts, self._key = replace(self.facts, refuses_long_prompts=True), server.key

    def key(self) -> str:
        return self._key


class VllmBackend(OpenAIBackend):
    def __init__(
        self, model: VllmSpec, keeper: Keeper, limits_for: Callable[[Sequence[Job]], Limits], context: Context
    ) -> None:
        self._model, self._keeper, self._limits_for = model, keeper, limits_for
        spec = model.replace(revision=context.identity.get("commit"))
        if spec.adapter and is_fully_tuned(spec.adapter):
            spec = spec.replace(name=spec.adapter, revision=None, adapter=None)
        self._name = TUNED if spec.adapter else BASE
        self._loaded = _with_stop_tokens(spec)
        self._prompts = PromptEncoder(self._loaded)
        self._counter = TokenCounter(self._prompts)
        self.server = keeper.take(server_for(spec, context.identity, self._loaded, self._prompts))
        super().__init__(_Connection(model, self.server), context)
        self._sent: dict[Image | Video, Content] = {}  # the server has these frames, so only their sizes are kept
        self._homes: dict[str, int] = {}
        self._replicas: dict[str, int] = {}  # by key, for this round's calls
        self._tokenizer = threading.Lock()
        self._readers = threading.Semaphore(READING_THREADS)

    def complete(self, jobs: Sequence[Job]) -> Generator[list[Result], None, None]:
        self._make_room(jobs)
        self._replicas = self._placed(jobs) if self._model.workers > 1 else {}
        self._clock = time.monotonic()
        yield from super().complete(jobs)

    def finish(self, job: Job, response: Response) -> Response:
        """Calls that are computed together divide their time."""
        before, self._clock = self._clock, time.monotonic()
        return replace(response, latency=round(self._clock - before, 3))

    def weight(self, job: Job) -> int:
        """As JPEGs, a tenth of their real size: the pool's limit would leave a GPU too few calls otherwise."""
        request = job.request
        return self.provider.sizer.weigh(request.messages[request.shared :], request.decoding).bytes

    def prepare(self, job: Job, share: Share, timeout: float) -> Send:
        def send() -> Response:
            parts = media(job.request.messages)
            if held := {part: self._sent[part] for part in parts if part in self._sent}:
                try:
                    return self._ask(job, held, timeout)
                except Fault as fault:
                    if fault.kind is Kind.FATAL:
                        raise
            return self._ask(job, {}, timeout)  # the server may have dropped some frames since

        return send

    def close(self) -> None:
        super().close()
        if not self._keeper.lasting:
            self.server.stop()

    def _make_room(self, jobs: Sequence[Job]) -> None:
        """Start the server, or start it again if a prompt has outgrown the plan."""
        model, context = self._model, self._loaded.context or sys.maxsize
        (tokens, images), held = self._limits_for(jobs), self.server.limits
        if held and min(tokens, context) <= held.tokens and images <= held.images:
            return
        tokens, images = math.ceil(_HEADROOM * tokens), math.ceil(_HEADROOM * images)
        self.server.start(Limits(min(tokens, context), images), self.context.notify)
        try:
            verify(model.name, model.adapter, self.context.identity, self.context.store)
        except EgoqaError:
            self.server.stop()
            raise
        self.context.notify(f"{model} runs on vLLM {self.server.version} in {self.context.identity['dtype']}.")

    def _placed(self, jobs: Sequence[Job]) -> dict[str, int]:
        """A dialogue stays on one replica. Its questions go to others too only if those would be idle."""
        groups: dict[str, list[Job]] = {}
        for job in jobs:
            shared = job.request.messages[: None if job.phase is Phase.DIALOGUE else job.request.shared]
            if first := next((message for message in shared if message.role != "system"), None):
                groups.setdefault(first.digest, []).append(job)
        workers, placed = self._model.workers, dict[str, int]()
        for name, group in groups.items():
            home, width = self._homes.setdefault(name, len(self._homes)), max(1, workers // len(groups))
            placed |= {job.key: (home + n % width * len(groups)) % workers for n, job in enumerate(group)}
        return placed

    def _ask(self, job: Job, held: dict[Image | Video, Content], timeout: float) -> Response:
        """`held` are the frames that go by their names alone."""
        prompts, decoding, images = self._prompts, job.request.decoding, dict[Shot, Json]()
        with self._readers:
            wanted = (part for part in media(job.request.messages) if part not in held)
            new = {part: prompts.geometry.read(part, self.context.frames) for part in wanted}
            for content in new.values():
                images |= {item: {"url": _as_bitmap(item)} for item in content if isinstance(item, Shot)}
            new = {part: blanked(content) for part, content in new.items()}
        # The server cannot take the usual breaker out of a text's control tokens, so they get a space of no width.
        turns = prompts.template.broken(conversation(job.request.messages, held | new), "\u200b")
        ask, shown, form = LocalRequest.of(job, turns), shots(turns), prompts.template.form
        with self._tokenizer:
            text = prompts.render(turns, form.thinking(decoding))
            length = self._counter.of_prompt(text, shown)
            reply = GrowingReply(self._loaded, form, ask, length)
        frames = [{"type": "image_url", "image_url": images.get(shot), "uuid": _name(shot)} for shot in shown]
        body = {
            "model": self._name,
            "messages": [{"role": "user", "content": [{"type": "text", "text": text}, *frames]}],
            "add_special_tokens": prompts.opens(text),
            "max_completion_tokens": reply.limit,
            "temperature": 0 if decoding.choices else decoding.temperature or 0,
            "seed": ask.seed,
            "stop_token_ids": sorted(self._loaded.stops),
            "return_token_ids": True,
        }
        if decoding.choices:
            body |= {"logprobs": True, "logprob_token_ids": reply.choice_tokens, "return_tokens_as_token_ids": True}
        replica = {"X-data-parallel-rank": str(self._replicas[job.key])} if job.key in self._replicas else {}
        try:
            response = self._read(self.post(body, timeout, replica), reply, length)
        except Fault as fault:
            if fault.kind is not Kind.REFUSED and (cause := self.server.failure()):
                raise Fault(Kind.FATAL, f"vLLM has stopped {cause}") from None
            raise
        self._sent |= new
        return response

    def _read(self, answer: Json, reply: GrowingReply, length: int) -> Response:
        try:
            usage, choice = read_usage(answer["usage"]), answer["choices"][0]
            reply.add(*choice["token_ids"])
            if tokens := reply.choice_tokens:
                top = {item["token"]: item["logprob"] for item in choice["logprobs"]["content"][0]["top_logprobs"]}
                reply.scores = torch.zeros(max(tokens) + 1)
                reply.scores[tokens] = torch.tensor([float(top[f"token_id:{token}"]) for token in tokens])
        except (LookupError, TypeError, ValueError) as error:
            raise malformed(error) from None
        if abs(usage.input - length) > _TOLERANCE * length:
            counts = f"vLLM made {usage.input:,} tokens of a prompt that has {length:,}"
            raise Fault(Kind.FATAL, f"{counts}, so it shows the model something else. Use hf/{self._model.name}")
        if not reply.done:
            raise gave_up(choice.get("finish_reason"), usage)
        with self._tokenizer:
            response = reply.response(usage.cached, 0.0)
        usage = replace(response.usage, input=usage.input)
        return replace(response, usage=usage, peak_memory=None, device=f"vLLM {self.server.version}")


def _with_stop_tokens(spec: VllmSpec) -> Loaded:
    """The model's outline. Its stop tokens are in a file that transformers reads only together with the weights."""
    loaded, (source, _) = outline(spec.name, spec.revision), source_of(spec.name, spec.revision)
    with loading(spec.name), suppress(OSError):  # not every checkpoint has that file
        loaded.model.generation_config = GenerationConfig.from_pretrained(source, revision=spec.revision or "main")
    return loaded


def _name(shot: Shot) -> str:
    return digest([repr(shot.key), shot.pictures[0].size])


def _as_bitmap(shot: Shot) -> str:
    """The model gets the same pixels as under `hf/`. On loopback, PNG would cost far more time than it saves."""
    shot.pictures[0].save(file := io.BytesIO(), "BMP")
    return f"data:image/bmp;base64,{base64.b64encode(file.getvalue()).decode()}"
