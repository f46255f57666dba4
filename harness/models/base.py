"""What a provider and its back end must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from egoqa.cache.frames import NO_FRAMES, FrameStore
from egoqa.cache.keys import Json
from egoqa.cache.store import Store
from egoqa.harness.core.chat import Decoding, Phase, Request, Response, Usage
from egoqa.harness.core.options import Need
from egoqa.harness.core.settings import Settings
from egoqa.harness.core.sizes import Size
from egoqa.harness.models.spec import ModelSpec
from egoqa.harness.money.prices import PriceBook
from egoqa.harness.money.spending import Spending
from egoqa.harness.runs.record import Imprint


@dataclass(frozen=True)
class Job:
    """A request that is not in the cache."""

    key: str
    request: Request
    phase: Phase
    label: str  # names the question in messages
    urgent: bool = False  # it is not to wait in a batch job


@dataclass(frozen=True)
class Failure:
    """A call that got no response. It is never stored, so the next run tries again."""

    message: str


Result = tuple[Job, Response | Failure]


@dataclass(frozen=True)
class Context:
    """What a back end is given when it is opened."""

    identity: Json
    store: Store  # for notes that must outlive the process; back ends never store responses
    spending: Spending
    notify: Callable[[str], None]
    prices: PriceBook = field(default_factory=PriceBook)
    frames: FrameStore = NO_FRAMES  # for `read_frames`


class Backend(ABC):
    """A loaded model, or a connection to a service. It is opened only when a call is missing from the cache."""

    outages = 0  # how often its server has answered again after a failure that a restart would cause

    @abstractmethod
    def complete(self, jobs: Sequence[Job]) -> Generator[list[Result], None, None]:
        """Yield each job's result once, as soon as it is there, in any order.

        The caller stores a list durably before it asks for the next. When no more calls can be made, yield those in
        flight and then raise `Stopped`.
        """

    def close(self) -> None:  # noqa: B027
        """Release what is held here or at the provider. Also called after an error or Ctrl-C."""


class Provider(ABC):
    """What is known about a model without loading it. Only `open` may import torch or an SDK."""

    local: ClassVar[bool] = False  # runs in this process or on the user's own machines, so nothing is billed
    # Of the options that only some providers take, those that it takes. Each is an attribute of `spec`.
    options: ClassVar[frozenset[str]] = frozenset(Settings.needing(Need.PROVIDER))
    embeds: ClassVar[bool] = False  # returns vectors instead of text
    small: ClassVar[bool] = False  # though local, it leaves the device to another model
    trainable: ClassVar[bool] = False
    vendor: str | None = None  # the company that bills for its calls, if this is that company's own service
    free: bool = False  # a server on the user's own machine
    takes_temperature: bool = True
    may_answer_to_any_name: bool = False  # a server that is not the vendor's may have a single model

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec

    @abstractmethod
    def identify(self, store: Store, known: Json | None, online: bool) -> Json | None:
        """What decides this model's replies, or None where that cannot be found out now.

        `known` is the identity last resolved for this spec. Unless `online`, use no network.
        """

    @abstractmethod
    def open(self, context: Context) -> Backend: ...

    def is_listed(self) -> bool | None:
        """Whether the model's server says that it has this model. None if it does not say what it has."""
        return None

    def imprint(self, quick: bool, billed: Callable[[Response], None]) -> Imprint | None:
        """For a server that could get other weights under the same identity, what it answers now. Else None."""
        return None

    def architecture(self) -> str | None:
        """Of a local model, the `model_type` in its config.json."""
        return None

    def defaults(self) -> Json:
        """Settings that suit this model, by their names in `Settings`. The user's own come first."""
        return {}

    def frame_tokens(self, max_pixels: int | None, decoding: Decoding) -> int:
        """About how many tokens a frame of at most this many pixels costs."""
        return 0

    def sent_size(self, size: Size, decoding: Decoding) -> Size:
        """The width and height at which a frame of this size is handed to the model."""
        return size

    def check(self, job: Job) -> None:  # noqa: B027
        """Raise EgoqaError, naming the option that helps, if the model could not take this request."""

    def check_sizes(self, jobs: Sequence[Job]) -> None:  # noqa: B027
        """Likewise for requests that are too large. It gets all of a run's, so that its advice can fit them all."""

    def half_price(self, job: Job) -> bool:
        """Whether the call would be billed at the batch price."""
        return False

    def estimate(self, jobs: Sequence[Job], prices: PriceBook) -> list[Usage]:
        """The likely usage of each job if they were completed together, with no key or network."""
        return [Usage() for _ in jobs]

    def groups_at_once(self) -> int | None:
        """How many groups to take from their dialogues to their answers together, or None for all of them."""
        return None

    def submitted(self, store: Store, identity: Json) -> set[str]:
        """The keys of the calls that are in a batch job already, and will be billed even if nobody collects them."""
        return set()

    def assumption(self) -> str:
        """What `estimate` assumes, such as the length of a reply."""
        return ""

    def remarks(self, identity: Json) -> list[str]:
        """What a reader of the run should know about this model."""
        return []
