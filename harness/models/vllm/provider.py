"""`vllm/NAME` and `vllm/FOLDER`. The weights, defaults and estimates are those of `hf/`."""

from collections.abc import Sequence

from egoqa.cache.keys import Json
from egoqa.cache.store import Store
from egoqa.errors import EgoqaError, require
from egoqa.harness.core.chat import Usage, Video
from egoqa.harness.models.base import Backend, Context, Job
from egoqa.harness.models.hf.estimates import LIBRARIES
from egoqa.harness.models.hf.families import MAX_TOKENS
from egoqa.harness.models.hf.provider import HuggingFace
from egoqa.harness.models.spec import ModelSpec
from egoqa.harness.models.vllm.keeper import keeper
from egoqa.harness.models.vllm.spec import Limits, VllmSpec
from egoqa.harness.money.prices import PriceBook


class Vllm(HuggingFace):
    options = HuggingFace.options - {"ray_address"} | {"vllm_args"}
    spec: VllmSpec

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.spec, self._keeper = VllmSpec.of(spec), keeper()
        if self.spec.device == "mps":
            raise EgoqaError(f"vLLM does not run on --device mps; use --model hf/{spec.name}")

    def identify(self, store: Store, known: Json | None, online: bool) -> Json | None:
        weights = known and {name: value for name, value in known.items() if name != "engine"}
        found = super().identify(store, weights, online)
        return found and found | {"engine": "vllm"}

    def check(self, job: Job) -> None:
        super().check(job)
        if any(isinstance(part, Video) and part.native for part in job.request.media()):
            raise EgoqaError(f"vllm/ shows a video as images: give --video-input images, or use hf/{self.spec.name}")

    def estimate(self, jobs: Sequence[Job], prices: PriceBook) -> list[Usage]:
        """The server's next start makes room for these calls."""
        usages, planned = super().estimate(jobs, prices), self._keeper.planned
        for job, usage in zip(jobs, usages, strict=True):
            frames = sum(part.frames if isinstance(part, Video) else 1 for part in job.request.media())
            needed = Limits(usage.input + (job.request.decoding.max_tokens or MAX_TOKENS), frames)
            planned[self.spec.name] = needed.joined(planned.get(self.spec.name, Limits()))
        return usages

    def limits_for(self, jobs: Sequence[Job]) -> Limits:
        """For these calls, and for all that were estimated before them."""
        self.estimate(jobs, PriceBook())
        return self._keeper.planned[self.spec.name]

    def open(self, context: Context) -> Backend:
        require("local", *LIBRARIES)  # for the tokenizer, the chat template and the frames' sizes
        from egoqa.harness.models.vllm.backend import VllmBackend

        self.warn(context)
        return VllmBackend(self.spec, self._keeper, self.limits_for, context)
