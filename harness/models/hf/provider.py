"""`hf/NAME` and `hf/FOLDER`, as far as they can be known without loading them."""

from collections.abc import Sequence

from egoqa.cache.keys import Json
from egoqa.cache.store import Store
from egoqa.errors import EgoqaError, require
from egoqa.harness.core.chat import Decoding, Usage
from egoqa.harness.core.files import user_path
from egoqa.harness.models.base import Backend, Context, Job, Provider
from egoqa.harness.models.hf import families, identity
from egoqa.harness.models.hf.chat_form import ChatForm
from egoqa.harness.models.hf.devices import check_device, default_dtype
from egoqa.harness.models.hf.estimates import LIBRARIES, Estimates, estimates_for
from egoqa.harness.models.hf.families import MAX_PIXELS, MAX_TOKENS, Architecture
from egoqa.harness.models.hf.identity import other_base
from egoqa.harness.models.hf.spec import LocalSpec
from egoqa.harness.models.released import CAREFUL_PROMPTS, EarlierReplies
from egoqa.harness.models.spec import ModelSpec
from egoqa.harness.money.prices import PriceBook

_UNCAPPED_PIXELS = 1280 * 720
_OFTEN_GARBLED = ("gemma4", "glm4v", "llava")


class HuggingFace(Provider):
    local = trainable = True
    options = frozenset({*LocalSpec.declared(), "adapter", "video_input", "thinking"})
    spec: LocalSpec

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(LocalSpec.of(spec))
        check_device(self.spec.device)
        self._architecture: str | None = None
        self._identity: Json | None = None
        self._form: ChatForm | None = None
        self._estimates: Estimates | None = None

    def identify(self, store: Store, known: Json | None, online: bool) -> Json | None:
        spec, remembered = self.spec, {} if online else known or {}
        self._architecture = (known or {}).get("architecture")
        if (found := self._weights(store, remembered, online)) is None:
            return None
        if spec.adapter and (online or user_path(spec.adapter).exists()):
            identity.check_base(spec.adapter, found)
            found["adapter"] = identity.adapter_digest(spec.adapter, store)
        elif spec.adapter:
            if "adapter" not in remembered:
                return None
            found["adapter"] = remembered["adapter"]
        self._architecture = found["architecture"]
        self._form = identity.chat_form(spec.name, found, store, online)
        if self._form and self._form.needs_care:
            found |= CAREFUL_PROMPTS
        self._identity = found | {"dtype": spec.dtype or remembered.get("dtype") or self._default_dtype(found, known)}
        return self._identity

    def _default_dtype(self, found: Json, known: Json | None) -> str:
        """An older card emulates bfloat16 slowly, but that is better than paying for the cached replies again."""
        usual = default_dtype(self.spec.device)
        return "bfloat16" if usual == "float16" and known == found | {"dtype": "bfloat16"} else usual

    def _weights(self, store: Store, remembered: Json, online: bool) -> Json | None:
        name = self.spec.name
        folder = identity.is_folder(name)
        if folder and (online or user_path(name).exists()):
            if self.spec.revision:
                raise EgoqaError(f"--revision picks a commit on the hub, but {name} is a folder")
            return identity.folder_identity(name, store)
        if remembered:
            return {key: value for key, value in remembered.items() if key not in ("adapter", "dtype")}
        return None if folder else identity.hub_identity(name, self.spec.revision, online)

    def open(self, context: Context) -> Backend:
        if self._form and self._form.needs_care and context.store:
            return EarlierReplies(self._form, context, lambda: self._load(context))
        return self._load(context)

    def _load(self, context: Context) -> Backend:
        require("local", *LIBRARIES)
        if self.spec.adapter:
            require("local", "peft")
        self.warn(context)
        if self.spec.workers > 1 or self.spec.ray_address:
            require("ray", "ray")
            from egoqa.harness.models.hf.cluster import Cluster

            return Cluster(self.spec, context)
        from egoqa.harness.models.hf.backend import Local

        return Local(self.spec, context)

    def warn(self, context: Context) -> None:
        """Before the weights are fetched."""
        for warning in self._estimates.warnings() if self._estimates else ():
            context.notify(f"{self.spec}: {warning}")

    def defaults(self) -> Json:
        common = {"max_pixels": MAX_PIXELS, "support_frames": 0, "temperature": 0.0, "max_tokens": MAX_TOKENS}
        return common | {"video_input": "images"} | self._family().defaults

    def frame_tokens(self, max_pixels: int | None, decoding: Decoding) -> int:
        return self._family().frame_tokens(max_pixels or _UNCAPPED_PIXELS)

    def check(self, job: Job) -> None:
        if job.request.decoding.media_resolution:
            raise EgoqaError(f"--media-resolution is for hosted models: give {self.spec} --max-pixels instead")
        if self._form:
            self._form.thinking(job.request.decoding)

    def estimate(self, jobs: Sequence[Job], prices: PriceBook) -> list[Usage]:
        self._estimates = self._estimates or estimates_for(self.spec, self._family(), self._identity)
        return [self._estimates.usage(job) for job in jobs]

    def groups_at_once(self) -> int:
        """As many as stay in memory from their dialogues to their answers, by the sizes that `estimate` has seen."""
        each = self._estimates.groups_that_fit() if self._estimates else 1
        return self.spec.workers * each

    def assumption(self) -> str:
        return self._estimates.assumption() if self._estimates else ""

    def remarks(self, identity: Json) -> list[str]:
        found, architecture = [], identity.get("architecture", "")
        if not self._form and architecture.startswith(_OFTEN_GARBLED) and not CAREFUL_PROMPTS.keys() <= identity.keys():
            found.append(
                f"The chat template of {self.spec} is not on this machine. If these replies were cached by egoqa 0.1, "
                "their prompts may have been garbled; run the command where the model is, to find out."
            )
        if architecture and self.spec.adapter and (origin := other_base(self.spec.adapter, identity)):
            found.append(f"The adapter was trained on other weights, or on another copy or commit of them: {origin}.")
        return found

    def architecture(self) -> str | None:
        """By the identity where that has been resolved, since the weights may be on another machine."""
        if self._architecture is None:
            config = user_path(self.spec.name) / "config.json"
            self._architecture = identity.architecture(config) if config.is_file() else families.named(self.spec.name)
        return self._architecture

    def _family(self) -> Architecture:
        return families.family(self.architecture())
