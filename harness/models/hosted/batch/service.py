"""What a service must offer for batch jobs."""

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import IO

from egoqa.cache.keys import Json
from egoqa.harness.core.chat import Decoding, Response
from egoqa.harness.models.base import Job
from egoqa.harness.models.hosted.sharing import Share
from egoqa.harness.models.hosted.tickets import BatchCache, Ticket


@dataclass(frozen=True)
class BatchState:
    done: bool
    text: str  # the state, with the service's counts or its reason for failing
    files: tuple[str, ...] = ()  # of results
    queue_full: bool = False  # it was rejected as a whole, because the account may not queue so many tokens


def rows_by(field: str, lines: bytes) -> dict[str, Json]:
    """From a file of JSON Lines."""
    return {row[field]: row for row in map(json.loads, filter(bytes.strip, lines.splitlines()))}


class BatchService(ABC):
    """Every method that reaches the service makes one attempt, and raises a Fault."""

    file_bytes: int
    file_rows: int

    @abstractmethod
    def row(self, job: Job, share: Share, cache: str | None) -> Json: ...

    @abstractmethod
    def upload(self, file: IO[bytes], token: str) -> str:
        """The name of the file at the service. Empty where `create` sends the rows itself."""

    @abstractmethod
    def create(self, file: str, token: str) -> str:
        """Start a job, under the ticket's token where the service takes one."""

    @abstractmethod
    def find(self, ticket: Ticket, others: Collection[str]) -> str | None:
        """The name of the job that was started for a ticket, if any was. `others` belong to other tickets."""

    @abstractmethod
    def status(self, name: str) -> BatchState: ...

    @abstractmethod
    def download(self, file: str) -> dict[str, Json]:
        """Rows of results, by key."""

    @abstractmethod
    def read(self, row: Json, decoding: Decoding) -> Response: ...

    def discard(self, file: str) -> None:  # noqa: B027
        """Delete a file that `upload` named."""

    def cache_cost(self, share: Share) -> float | None:
        """The most that this share's context cache costs at first. None if it has none, as on most services."""
        return None

    def make_cache(self, group: Sequence[Job], share: Share) -> BatchCache | None:
        """For jobs of one prefix."""
        return None

    def tend_cache(self, cache: BatchCache) -> BatchCache:
        return cache

    def end_cache(self, cache: BatchCache) -> BatchCache:
        return cache
