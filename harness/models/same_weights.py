"""A server can get new weights under an old name, so it must answer a few fixed prompts as it did before."""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

from egoqa.cache.keys import Json, digest
from egoqa.cache.notes import IMPRINTS, NoteKind, Notes
from egoqa.cache.store import Store
from egoqa.errors import EgoqaError, Stopped
from egoqa.harness.core.chat import Response
from egoqa.harness.models.base import Context, Provider
from egoqa.harness.runs.record import Imprint

# Mean differences of log-probabilities. For SmolVLM2 on vLLM, a restart gave 0, float32 for bfloat16
# gave 0.06, and three LoRA steps at a rate of 0.0001 gave 0.12.
_ROUNDING = 0.01
_UNDER_LOAD = 0.2  # our own calls are in flight during a run
_NOTHING_IN_COMMON = 1.0
_TIMES_THE_NOISE = 2
_MOST_ASKED = 4
_PAUSE_SECONDS = 0.2
_WATCH_SECONDS = 2.0
_WATCH_SHARE = 0.05  # of a run's time
_PRIVATE_ADDRESSES = Notes(NoteKind.PRIVATE, str, "address")


class WeightsCheck:
    """`known` has what the weights behind this identity's cached replies have answered."""

    def __init__(self, provider: Provider, store: Store, identity: Json, billed: Callable[[Response], None]) -> None:
        self._provider, self._store, self._billed = provider, store, billed
        self.name = digest(identity)
        self.known = _stored(store, self.name)
        self.unchecked = False  # its server has answered none of the prompts, now or before
        self._confirmed = self._asked_again = False
        self._outages = 0  # of the back end's, those since which the server has been checked
        self._next_watch = 0.0

    def learn(self, imprints: Mapping[str, list[Imprint]], origin: object) -> None:
        """Take what a run folder knows of the weights, before its replies are used."""
        _require_alike(self.known, imprints.get(self.name, []), origin)
        self.known = self.known or imprints.get(self.name, [])

    def confirm(self) -> bool:
        """Raises `Stopped` if the server has other weights. False if it does not answer, so that nobody can tell."""
        today: list[Imprint] = []
        for attempt in range(_MOST_ASKED):
            if (found := self._provider.imprint(False, self._billed)) is None:
                break
            today += [found] if any(found) else []
            self.unchecked = not (self.known or today)
            # The first time, a second asking shows how much the server differs from itself.
            if _alike(self.known, today) or (len(today) > 1 and (not self.known or _noise(today) <= _ROUNDING)):
                break
            if not any(found):
                if not self.known:
                    break
                time.sleep(_PAUSE_SECONDS * attempt)
        if _differ(self.known, today):
            raise self._other_weights(today)
        self._confirmed, self.known = not self.known or _alike(self.known, today), self.known or today
        self._next_watch = time.monotonic() + _WATCH_SECONDS
        return self._confirmed

    def require(self) -> None:
        """Before new replies are stored beside the cached ones."""
        if not (self._confirmed or self.confirm()):
            raise Stopped(
                f"the server of {self._provider.spec} does not answer, so its weights cannot be checked. "
                "The same command resumes when it does"
            )

    def watch(self, outages: int) -> None:
        """During a run: one prompt now and then or after an outage, and all of them if that one has moved."""
        if self.unchecked and not self._asked_again:  # it has just answered a call, so its fault may have passed
            self._asked_again = True
            self.confirm()
        was_down, start = outages > self._outages, time.monotonic()
        if not self.known or not (was_down or start >= self._next_watch):
            return
        moved = _gap(self.known, [self._provider.imprint(True, self._billed) or []])
        self._next_watch = start + max(_WATCH_SECONDS, (time.monotonic() - start) / _WATCH_SHARE)
        if moved < math.inf:
            self._outages, self._confirmed = outages, moved <= (_ROUNDING if was_down else _UNDER_LOAD)
            self.require()

    def save(self) -> None:
        """Call this once the cache has replies of these weights."""
        if self.known and not _stored(self._store, self.name):
            IMPRINTS.put(self._store, self.name, self.known)

    def accept(self) -> bool:
        """Take the user's word that the weights are the same. False where no server answers."""
        today = [found for _ in range(2) if any(found := self._provider.imprint(False, self._billed) or [])]
        if today:
            IMPRINTS.put(self._store, self.name, [*self.known, *today])
        return bool(today)

    def _other_weights(self, today: list[Imprint]) -> Stopped:
        spec = self._provider.spec
        key = f" --api-key-env {spec.api_key_env}" if spec.api_key_env else ""
        return Stopped(
            f"the server of {spec} no longer answers as it did when its replies were cached (its log-probabilities "
            f"have moved by {_gap(self.known, today):.2f}). If it has other weights now, name them with --revision "
            "NAME. If only its flags, software or hardware have changed, say so with "
            f"`egoqa models {spec} --base-url {spec.address}{key} --same-weights`, on the same --cache"
        )


def add_imprints(store: Store, imprints: Mapping[str, list[Imprint]], origin: object) -> None:
    """Before replies from elsewhere enter the cache. Raises if it has those of other weights under their identity."""
    known = {name: _stored(store, name) for name in imprints}
    for name, theirs in imprints.items():
        _require_alike(known[name], theirs, origin)
    IMPRINTS.put_all(store, {name: theirs for name, theirs in imprints.items() if not known[name]})


def _stored(store: Store, name: str) -> list[Imprint]:
    return IMPRINTS.get(store, name) or []


def _require_alike(ours: list[Imprint], theirs: list[Imprint], origin: object) -> None:
    if _differ(ours, theirs):
        raise EgoqaError(
            f"{origin} has replies of other weights than this cache has for the same model name and address; "
            "use another --cache"
        )


def _differ(ones: Sequence[Imprint], others: Sequence[Imprint]) -> bool:
    """False where no prompt was answered on both sides, as nobody can tell then."""
    return _gap(ones, others) < math.inf and not _alike(ones, others)


def _alike(ones: Sequence[Imprint], others: Sequence[Imprint]) -> bool:
    """A quiet server must repeat itself. A busy one may differ by as much as it does from one asking to the next."""
    return _gap(ones, others) <= max(_ROUNDING, _TIMES_THE_NOISE * max(_noise(ones), _noise(others)))


def _gap(ones: Sequence[Imprint], others: Sequence[Imprint]) -> float:
    """Between the nearest two. Infinite if no prompt was answered on both sides."""
    pairs = ([_moved(a, b) for a, b in zip(one, other, strict=False) if a and b] for one in ones for other in others)
    return min((statistics.fmean(moved) for moved in pairs if moved), default=math.inf)


def _noise(imprints: Sequence[Imprint]) -> float:
    """How far the loneliest is from all the others."""
    gaps = (_gap([one], [*imprints[:n], *imprints[n + 1 :]]) for n, one in enumerate(imprints))
    return max((gap for gap in gaps if gap < math.inf), default=0.0)


def _moved(one: dict[str, float], other: dict[str, float]) -> float:
    """A token that only one side lists is no likelier on the other side than the last one that it does list."""
    if not one.keys() & other.keys():
        return _NOTHING_IN_COMMON

    def value(side: dict[str, float], token: str, across: dict[str, float]) -> float:
        return side[token] if token in side else min(*side.values(), across[token])

    return statistics.fmean(abs(value(one, token, other) - value(other, token, one)) for token in one | other)


def keep_revision_private(provider: Provider, context: Context) -> None:
    """A --revision leaves the address out of the identity, so a forgotten --base-url would pass for the same model."""
    spec, key = provider.spec, digest(context.identity)
    if spec.revision and not provider.vendor:
        _PRIVATE_ADDRESSES.put(context.store, key, str(spec.address))
    elif spec.revision and (address := _PRIVATE_ADDRESSES.get(context.store, key)):
        raise Stopped(
            f"--revision {spec.revision} names the weights of {spec} at {address}, and not the vendor's; "
            "give --base-url, or another --revision"
        )
