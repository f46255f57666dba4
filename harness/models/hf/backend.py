"""A model in this process."""

from collections.abc import Generator, Iterator, Sequence

from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Video
from egoqa.harness.models.base import Backend, Context, Failure, Job, Result
from egoqa.harness.models.hf.frames import Reader
from egoqa.harness.models.hf.memory import release_memory
from egoqa.harness.models.hf.prefix_groups import by_prefix
from egoqa.harness.models.hf.replica import Replica
from egoqa.harness.models.hf.replies import LocalRequest
from egoqa.harness.models.hf.spec import LocalSpec

_AHEAD = 8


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
