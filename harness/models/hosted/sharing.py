"""Which prefixes go into a service's cache. The estimate and the back end both follow this plan."""

import math
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from itertools import count, zip_longest

from egoqa.harness.core.chat import Message, Phase, Request, Usage
from egoqa.harness.core.model_facts import ModelFacts
from egoqa.harness.models.base import Job
from egoqa.harness.models.hosted.request_size import RequestSize, RequestSizer
from egoqa.harness.models.hosted.spec import HostedSpec
from egoqa.harness.money.prices import Price

Position = tuple[int, int]
"""The number of a message, and of a part in it."""
BATCH_HOURS = 1.0  # assumed for a batch job
CALL_SECONDS = 10
FLEX_CALL_SECONDS = 480  # Google aims at 1 to 15 minutes
_MOST_MARKS = 4
_LONGEST_HOURS = 48.0
_FOLLOWED = (Phase.DIALOGUE, Phase.STEPS)  # a later call may start as these do


@dataclass(frozen=True)
class Cut:
    """A request's start. Two are equal if a service gets the same content for them."""

    name: str
    end: Position = field(compare=False)  # of the first part that is not in it
    size: RequestSize = field(compare=False)
    after_frames: bool = field(compare=False)
    after_model: bool = field(compare=False)  # its last turn, the system's aside, is the model's


class Cutter:
    """Finds where a request may be cut: after each message's frames, and after the messages that it shares."""

    def __init__(self, sizer: RequestSizer, ends_with_user: bool) -> None:
        """Some services take no prefix that ends on a turn of the model."""
        self._sizer, self._ends_with_user = sizer, ends_with_user
        self._heads: dict[str, Message | None] = {}

    def cuts(self, request: Request) -> list[Cut]:
        """From the shortest to the longest. None takes the whole request."""
        messages, decoding = request.messages, request.decoding
        shared = min(request.shared, len(messages) - 1)
        while self._ends_with_user and shared > 0 and messages[shared - 1].role == "assistant":
            shared -= 1
        # The services keep a prefix apart for each of these settings.
        name, size, cuts = f"{decoding.media_resolution} {decoding.thinking}", RequestSize(), []
        after_model = False
        for number, message in enumerate(messages):
            after_model = after_model if message.role == "system" else message.role == "assistant"
            head = self._head(message)
            if head and head is not message:
                head_size = size + self._sizer.weigh([head], decoding)
                cuts.append(Cut(_joined(name, head), (number, len(head.parts)), head_size, True, after_model))
            name, size = _joined(name, message), size + self._sizer.weigh([message], decoding)
            if number + 1 == shared or (head is message and number + 1 < len(messages)):
                cuts.append(Cut(name, (number + 1, 0), size, head is message, after_model))
        return cuts

    def _head(self, message: Message) -> Message | None:
        """The message up to its last frame, or all of it if no text follows. None if it has no frames."""
        if message.digest not in self._heads:
            end = max((n + 1 for n, part in enumerate(message.parts) if not isinstance(part, str)), default=0)
            self._heads[message.digest] = Message(message.role, message.parts[:end]) if end else None
        head = self._heads[message.digest]
        return message if head and not Message(message.role, message.parts[len(head.parts) :]).text.strip() else head


def _joined(name: str, message: Message) -> str:
    return sha256(f"{name} {message.digest}".encode()).hexdigest()


@dataclass(frozen=True)
class Share:
    """What one call has in common with others."""

    cuts: tuple[Cut, ...] = ()  # prefixes for the service's prompt cache, the shortest first
    context: Cut | None = None  # the prefix that is in a context cache
    reused: Position = (0, 0)  # other calls send what is before this too
    continued: bool = False  # by a dialogue's next turn, which sends all its frames again
    followed: bool = False  # by a later call that may show the same frames
    least: int = 0  # fewer calls than this would go without the cache
    hours: float = 0.0  # for how long the context cache may be kept before it has lost half of its saving

    @property
    def longest(self) -> Cut | None:
        return self.context or (self.cuts[-1] if self.cuts else None)


@dataclass(frozen=True)
class Round:
    """The plan for calls that are made together."""

    shares: dict[str, Share] = field(default_factory=dict)  # by key
    warm: frozenset[Cut] = frozenset()  # in the cache from earlier rounds
    lasting: bool = False  # later rounds may use this one's caches
    hours: dict[Cut, float] = field(default_factory=dict)  # for how long each context cache is likely kept
    obstacle: str | None = None  # why a prefix goes without a context cache, where the user can change that

    def by_prefix(self, jobs: Iterable[Job]) -> list[list[Job]]:
        """Calls that share their leading messages, and among those the ones that share their frames too."""
        groups: dict[Hashable, dict[Cut | None, list[Job]]] = {}
        for job in jobs:
            groups.setdefault(job.request.prefix, {}).setdefault(self.shares[job.key].longest, []).append(job)
        return [group for inner in groups.values() for group in inner.values()]


class Planner:
    """Remembers earlier rounds, because each turn of a dialogue starts with the turn before."""

    def __init__(self, spec: HostedSpec, facts: ModelFacts, sizer: RequestSizer, price: Price | None) -> None:
        self._spec, self._facts, self._price = spec, facts, price
        self._kind = facts.cache if spec.context_cache else "automatic"
        self._cutter = Cutter(sizer, ends_with_user=facts.cache in ("breakpoint", "context"))
        self._clock = 0.0  # seconds, by the rounds' likely lengths
        self._last_use: dict[Cut, float] = {}
        self._asked: set[Cut] = set()  # earlier calls, up to their last frame
        self._overpaid: dict[Cut, float] = {}  # by a dialogue up to here, since its last context cache

    @property
    def marks(self) -> bool:
        """Whether requests say where their prefixes end."""
        return self._kind in ("breakpoint", "cache_control")

    def plan(self, jobs: Sequence[Job], batch: bool = False) -> Round:
        seconds = self._seconds(len(jobs))
        followed = bool(jobs) and all(job.phase in _FOLLOWED for job in jobs)
        lasting = followed and not batch and seconds <= self._facts.cache_seconds
        recent = (cut for cut, used in self._last_use.items() if self._clock - used <= self._facts.cache_seconds)
        warm = frozenset(() if batch else recent)
        chains = {job.key: self._cutter.cuts(job.request) for job in jobs}
        users = Counter(cut for chain in chains.values() for cut in chain)
        shares, obstacle = {}, None
        for job in jobs:
            chain = chains[job.key]
            reused = max((cut.end for cut in chain if users[cut] > 1), default=(0, 0))
            chain = [cut for cut in chain if cut.size.tokens >= self._facts.cache_minimum]
            # A dialogue that has gone on once will likely go on again.
            growing = _last_frames(chain) if lasting and not self._asked.isdisjoint(chains[job.key]) else None
            share = self._marked(chain, users, warm, growing, batch)
            if self._kind == "context":
                obstacle = obstacle or next(filter(None, map(self._obstacle, share.cuts)), None)
                share = self._in_context(job, chain, users, warm, growing, batch) or share
            shares[job.key] = replace(
                share, reused=reused, continued=job.phase is Phase.DIALOGUE, followed=job.phase in _FOLLOWED
            )
        readers = Counter(share.context for share in shares.values() if share.context)
        for key, share in shares.items():
            # The other calls that have this prefix may all have got a longer one.
            if share.context and readers[share.context] < share.least:
                shares[key] = replace(share, context=None, least=0)
        hours = {cut: seconds / 3600 if lasting else self._hours(calls, batch) for cut, calls in readers.items()}
        if jobs and not batch:
            self._remember(shares, list(chains.values()) if lasting else [], seconds)
        return Round(shares, warm, lasting, hours, obstacle)

    def estimate(self, jobs: Sequence[Job], usages: Sequence[Usage], batch: bool) -> list[Usage]:
        """The usages with what would be written to the cache, read from it and stored."""
        plan = self.plan(jobs, batch)
        written, found = set(plan.warm), []
        readers = Counter(share.context for share in plan.shares.values())
        for job, usage in zip(jobs, usages, strict=True):
            share = plan.shares[job.key]
            if cut := share.context:
                tokens = cut.size.tokens
                stored = tokens * plan.hours[cut] / readers[cut]
                usage = replace(usage, cached=tokens, cache_created=0 if cut in written else tokens)
                usage = replace(usage, storage_hours=stored)
                written.add(cut)
            elif self.marks and share.cuts:
                read = max((cut.size.tokens for cut in share.cuts if cut in written), default=0)
                usage = replace(usage, cached=read, cache_write=share.cuts[-1].size.tokens - read)
                written.update(share.cuts)
            found.append(usage)
        return found

    def _marked(
        self, chain: list[Cut], users: Counter[Cut], warm: frozenset[Cut], growing: Cut | None, batch: bool
    ) -> Share:
        """Reads the longest prefix that is there, and writes only what another call will read."""
        start = _longest_in(chain, warm)
        least = self._least_marked(batch) if self.marks else 2
        forks = _forks(chain, users, least)
        wanted = [cut for cut in _after(start, chain) if cut == growing or cut in forks]
        cuts = (*([start] if start else []), *wanted[1 - _MOST_MARKS :])
        return Share(cuts, least=least if self.marks and wanted and wanted[-1] != growing else 0)

    def _least_marked(self, batch: bool) -> int:
        rates = self._price.rates(0, batch) if self._price else None
        if not rates or rates.read >= rates.input:
            return 2
        return 2 + max(0, math.floor((rates.write - rates.input) / (rates.input - rates.read)))

    def _in_context(
        self, job: Job, chain: list[Cut], users: Counter[Cut], warm: frozenset[Cut], growing: Cut | None, batch: bool
    ) -> Share | None:
        """A call can use one context cache, and a cache cannot be extended: a longer one is paid for in full."""
        request = job.request
        if self._facts.thinking_budget and request.decoding.media_resolution:  # Gemini 2.5's caches take no resolution
            return None
        last_system = max((n for n, message in enumerate(request.messages) if message.role == "system"), default=-1)
        chain = [cut for cut in chain if cut.end[0] > last_system and not cut.after_model and not self._obstacle(cut)]
        best = Share(context=_longest_in(chain, warm))
        for cut in _forks(_after(best.context, chain), users, 2):
            if self._pays(cut, best.context, users[cut], batch):
                least = next(calls for calls in count(1) if self._pays(cut, best.context, calls, batch))
                best = Share(context=cut, least=least, hours=self._hours_paid(cut, best.context, users[cut], batch))
        if growing and growing in _after(best.context, chain):
            # How long a dialogue goes on is not known. So it gets a longer cache once going without has cost as much.
            earlier = _longest_in(chain, self._overpaid)
            gain = self._gain(growing, best.context, batch)
            overpaid = (self._overpaid[earlier] if earlier else 0.0) + gain
            next_call = 0.0 if growing in self._asked else gain  # new frames are asked about once more
            if overpaid + next_call >= self._creation(growing):
                best, overpaid = Share(context=growing), 0.0
            self._overpaid[growing] = overpaid
        return best if best.context else None

    def _pays(self, cut: Cut, shorter: Cut | None, calls: int, batch: bool) -> bool:
        return self._hours_paid(cut, shorter, calls, batch) >= self._hours(calls, batch)

    def _hours_paid(self, cut: Cut, shorter: Cut | None, calls: int, batch: bool) -> float:
        """The storage that half of a cache's saving pays for. The other half allows for calls that take longer."""
        saved = calls * self._gain(cut, shorter, batch) - self._creation(cut)
        rate = cut.size.tokens * ((self._price and self._price.storage) or 0.0)
        if saved <= 0:
            return 0.0
        return min(saved / 2 / rate, _LONGEST_HOURS) if rate else _LONGEST_HOURS

    def _gain(self, cut: Cut, shorter: Cut | None, batch: bool) -> float:
        """What one call saves, in millionths of a dollar."""
        assert self._price
        rates = self._price.rates(cut.size.tokens, batch or self._spec.flex)
        return (cut.size.tokens - (shorter.size.tokens if shorter else 0)) * (rates.input - rates.read)

    def _creation(self, cut: Cut) -> float:
        assert self._price
        return cut.size.tokens * self._price.rates(cut.size.tokens).input

    def _obstacle(self, cut: Cut) -> str | None:
        if self._price is None or self._price.storage is None:
            return f"the storage price of {self._spec} is unknown; give `storage` with --prices FILE"
        if (limit := self._facts.cache_bytes) and cut.size.bytes > limit:
            return f"a shared prefix is over the {limit // 10**6} MB that a cache takes; --max-pixels shrinks it"
        return None

    def _hours(self, calls: int, batch: bool) -> float:
        return BATCH_HOURS if batch else self._seconds(calls) / 3600

    def _seconds(self, calls: int) -> float:
        spec = self._spec
        each = FLEX_CALL_SECONDS if spec.flex else CALL_SECONDS
        return max(math.ceil(calls / spec.concurrency) * each, calls * 60 / spec.rpm if spec.rpm else 0.0)

    def _remember(self, shares: dict[str, Share], chains: list[list[Cut]], seconds: float) -> None:
        """`chains` are those of calls that later ones may continue."""
        if self._kind == "context":  # a context cache is deleted as soon as a round has no use for it
            self._last_use = {}
        for share in shares.values() if chains else ():
            cuts = share.cuts if self._kind != "context" else [share.context] if share.context else []
            self._last_use |= dict.fromkeys(cuts, self._clock)
        self._asked.update(filter(None, map(_last_frames, chains)))
        self._clock += seconds


def _forks(chain: list[Cut], users: Counter[Cut], least: int) -> list[Cut]:
    """The cuts after which calls go different ways."""
    return [cut for cut, then in zip_longest(chain, chain[1:]) if least <= users[cut] > users[then]]


def _longest_in(chain: list[Cut], cuts: Container[Cut]) -> Cut | None:
    return next((cut for cut in reversed(chain) if cut in cuts), None)


def _after(start: Cut | None, chain: list[Cut]) -> list[Cut]:
    return chain[chain.index(start) + 1 :] if start else chain


def _last_frames(chain: list[Cut]) -> Cut | None:
    return next((cut for cut in reversed(chain) if cut.after_frames), None)
