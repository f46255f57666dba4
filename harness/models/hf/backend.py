"""A model in this process, and the quickest path through it that has been shown to be exact."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Protocol

from egoqa.cache.keys import Json
from egoqa.cache.store import Store
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Decoding, Video
from egoqa.harness.models.base import Backend, Context, Failure, Job, Result
from egoqa.harness.models.hf import cpu
from egoqa.harness.models.hf.encoding import PromptEncoder
from egoqa.harness.models.hf.frames import Reader, Turn
from egoqa.harness.models.hf.identity import verify
from egoqa.harness.models.hf.loading import brief, load
from egoqa.harness.models.hf.memory import ModelTooLarge, is_quantised, release_memory
from egoqa.harness.models.hf.plain import Plain
from egoqa.harness.models.hf.prefix_groups import by_prefix
from egoqa.harness.models.hf.replies import NO_MEMORY, Answers, Chooser, LocalRequest
from egoqa.harness.models.hf.spec import LocalSpec
from egoqa.harness.models.released import CAREFUL_PROMPTS

_AHEAD = 8


class AnswerPath(Protocol):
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
        self.path: AnswerPath = Plain(self.loaded, self.encoder)
        if is_quantised(self.loaded.model):
            self._first_pass()
        self._video_is_unprobed = spec.reuse and self._probe(video=False)

    def expect_video(self) -> None:
        """Call this before a request with native video. Few runs have one, so that probe waits until it is needed."""
        if self._video_is_unprobed:
            self._video_is_unprobed = False
            self._probe(video=True)

    def _first_pass(self) -> None:
        """Some quantised weights are expanded only now. If they do not fit, no question is to blame."""
        ask = LocalRequest([Turn("user", ["Why?"])], Decoding(1))
        if next(self.path.answer([(0, ask)]))[0][1] is NO_MEMORY:
            raise ModelTooLarge

    def _probe(self, video: bool) -> bool:
        self.path = Plain(self.loaded, self.encoder)
        try:
            from egoqa.harness.models.hf.reuse.engine import Engine
            from egoqa.harness.models.hf.reuse.probe import mismatch

            if not (why := mismatch(self.loaded, self.encoder, video)):
                self.path = Engine(self.loaded, self.encoder, self._spec.batch_size)
                return True
        except ModelTooLarge:
            raise
        except Exception as error:  # an architecture, or a version of transformers, that the engine does not fit
            why = brief(error)
        self._notify(
            f"{self._spec} takes the plain path, which computes each request in full and alone. Prefix reuse does not "
            f"fit {'its video input' if video else 'it'}: {why}."
        )
        return False


class Local(Backend):
    def __init__(self, spec: LocalSpec, context: Context) -> None:
        self.model = Replica(spec, context.identity, context.store, context.notify)
        self._reader = Reader(self.model.encoder.geometry, context.frames)

    def complete(self, jobs: Sequence[Job]) -> Generator[list[Result], None, None]:
        jobs = [job for group in by_prefix(jobs) for job in group]
        unread: list[Result] = []

        def asks() -> Iterator[tuple[int, LocalRequest]]:
            for number, turns in enumerate(self._reader.of_jobs(jobs, _AHEAD)):
                if isinstance(turns, EgoqaError):
                    unread.append((jobs[number], Failure(str(turns))))
                else:
                    yield number, LocalRequest.of(jobs[number], turns)

        if any(isinstance(part, Video) and part.native for job in jobs for part in job.request.media()):
            self.model.expect_video()
        for answers in self.model.path.answer(asks()):
            yield [(jobs[number], outcome) for number, outcome in answers]
        if unread:
            yield unread

    def close(self) -> None:
        """A judge or the next run of a suite may need the device."""
        self._reader.close()
        vars(self).pop("model", None)
        release_memory()
