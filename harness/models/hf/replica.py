"""One loaded model, and the quickest path through it that has been shown to be exact."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from egoqa.cache.keys import Json
from egoqa.cache.store import Store
from egoqa.errors import EgoqaError
from egoqa.harness.models.hf import cpu
from egoqa.harness.models.hf.encoding import PromptEncoder
from egoqa.harness.models.hf.identity import verify
from egoqa.harness.models.hf.loading import brief, load
from egoqa.harness.models.hf.plain import Plain
from egoqa.harness.models.hf.replies import Answers, Chooser, LocalRequest
from egoqa.harness.models.hf.spec import LocalSpec
from egoqa.harness.models.released.v0_1_prompts import CAREFUL_PROMPTS


class Path(Protocol):
    rows: int  # the most requests that it answers at once
    choose: Chooser

    def answer(self, asks: Iterable[tuple[int, LocalRequest]]) -> Iterator[Answers]: ...


class Replica:
    def __init__(self, spec: LocalSpec, identity: Json, store: Store | None, notify: Callable[[str], None]) -> None:
        """Loads exactly the weights and dtype that the identity names."""
        verify(spec.name, spec.adapter, identity, store)
        self._spec, self._notify, dtype = spec, notify, identity["dtype"]
        options = {"revision": identity.get("commit"), "adapter": spec.adapter, "dtype": dtype, "device": spec.device}
        self.loaded = load(spec.name, spread=True, notify=notify, **options)
        self.encoder = PromptEncoder(self.loaded)
        if self.encoder.template.form.needs_care and not CAREFUL_PROMPTS.items() <= identity.items():
            raise EgoqaError(f"the chat template of {spec} could not be read when the run began; run it again")
        notify(f"{spec} runs on {self.loaded.device_name} in {dtype}.")
        cpu.speed_up(self.loaded.model)
        self.path: Path = Plain(self.loaded, self.encoder)
        self._video_is_unprobed = spec.reuse and self._probe(video=False)

    def expect_video(self) -> None:
        """Call this before a request with native video. Few runs have one, so that probe waits until it is needed."""
        if self._video_is_unprobed:
            self._video_is_unprobed = False
            self._probe(video=True)

    def _probe(self, video: bool) -> bool:
        self.path = Plain(self.loaded, self.encoder)
        try:
            from egoqa.harness.models.hf.engine import Engine
            from egoqa.harness.models.hf.probe import mismatch

            if not (why := mismatch(self.loaded, self.encoder, video)):
                self.path = Engine(self.loaded, self.encoder, self._spec.batch_size)
                return True
        except Exception as error:  # an architecture, or a version of transformers, that the engine does not fit
            why = brief(error)
        self._notify(
            f"{self._spec} takes the plain path, which computes each request in full and alone. Prefix reuse does not "
            f"fit {'its video input' if video else 'it'}: {why}."
        )
        return False
