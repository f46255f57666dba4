"""What is known about a hosted model with no key or SDK."""

import json
import math
import os
import pkgutil
from collections.abc import Sequence
from typing import ClassVar
from urllib.parse import urlsplit

from egoqa.cache.keys import Json
from egoqa.cache.notes import IDENTITIES
from egoqa.cache.store import Store
from egoqa.errors import EgoqaError, Stopped
from egoqa.harness.core.addresses import is_loopback, public_url, spellings
from egoqa.harness.core.chat import Decoding, Request, Usage
from egoqa.harness.core.model_facts import facts_of
from egoqa.harness.core.plural import counted
from egoqa.harness.core.sizes import Size
from egoqa.harness.models.base import Backend, Context, Job, Provider
from egoqa.harness.models.cached import identity_note
from egoqa.harness.models.hosted import lifecycle, listing, sharing
from egoqa.harness.models.hosted.faults import NEED_LOGPROBS
from egoqa.harness.models.hosted.request_size import FrameRules, RequestSize, RequestSizer, check_sizes
from egoqa.harness.models.hosted.secrets import Endpoint, key_from
from egoqa.harness.models.hosted.spec import HostedSpec
from egoqa.harness.models.hosted.tickets import Tickets
from egoqa.harness.models.spec import ModelSpec
from egoqa.harness.money import prices
from egoqa.harness.money.prices import PriceBook

ASSUMED_OUTPUT = 100
ASSUMED_THINKING = {"none": 0, "minimal": 50, "low": 300, "medium": 1000, "high": 2000}


class Hosted(Provider):
    """A model behind HTTP. A subclass says where its vendor is, and names its back end."""

    backend: ClassVar[str]  # as "module:class", since its SDK is imported only when a call must be made
    official: ClassVar[str] = ""  # the vendor's own address
    domain: ClassVar[str] = ""  # this host, and those under it, are the vendor's too
    company: ClassVar[str | None] = None
    url_variable: ClassVar[str] = ""
    key_variables: ClassVar[tuple[str, ...]] = ()
    usual_headers: ClassVar[dict[str, str]] = {}
    uses_proxy: ClassVar[bool] = True  # that which HTTP_PROXY and its like name
    options = frozenset({*HostedSpec.declared(), "base_url", "thinking", "media_resolution"} - {"flex"})
    spec: HostedSpec

    def __init__(self, spec: ModelSpec) -> None:
        spec, usual = HostedSpec.of(spec), self.usual_url()
        if not (url := spec.base_url or usual or self.official):
            raise EgoqaError(f"{spec} needs its address in {self.url_variable}, or --base-url")
        self.endpoint = Endpoint.parse(url)
        address, parts = self.endpoint.address, urlsplit(self.endpoint.address)
        self.custom = _root(address) != _root(self.official)  # its address is part of its identity
        self.facts = facts_of(str(spec))
        concurrency = min(spec.concurrency, self.facts.calls_at_once or spec.concurrency)
        super().__init__(spec.replace(base_url=url if self.custom else None, concurrency=concurrency))
        at_vendor = parts.scheme == "https" and f".{parts.hostname}".endswith(f".{self.domain}")
        self.at_vendor = not self.custom or (bool(self.domain) and at_vendor)
        self.gets_vendor_key = self.at_vendor or bool(usual and _root(public_url(usual)) in spellings(_root(address)))
        self.vendor = self.company if self.at_vendor else None
        # Under a vendor's model name, a server on this machine is more likely a proxy than a copy.
        self.free = is_loopback(address) and not (self.facts.context or is_vendors_name(spec.name))
        self.takes_temperature = self.facts.takes_temperature or self.facts.temperature_in_key
        self._idle_temperature = self.facts.temperature_in_key and spec.protocol == "paper"
        self.may_answer_to_any_name = not self.at_vendor
        self.sizer = RequestSizer(self.facts)
        self._identities: list[Json] = []
        self._estimator: sharing.Planner | None = None

    def open(self, context: Context) -> Backend:
        backend: Backend = pkgutil.resolve_name(self.backend)(self, context)
        return backend

    def usual_url(self) -> str | None:
        """The address in the vendor's own variable."""
        return os.environ.get(self.url_variable) or None

    def key_names(self) -> tuple[str, ...]:
        """The variables whose key this server may get. A vendor's key goes to no other server unasked."""
        if self.spec.api_key_env:
            return (self.spec.api_key_env,)
        return self.key_variables if self.gets_vendor_key else ()

    def credential_names(self) -> tuple[str, ...]:
        """The variables of which one must be set, to show to the user."""
        return self.key_names()

    def key(self) -> str | None:
        """None for a server that may need none."""
        names = self.key_names()
        if not (key := key_from(*names)) and names and (self.at_vendor or self.spec.api_key_env):
            raise Stopped(f"{self.spec} needs a key in {names[0]}, which is not set")
        return key

    def key_headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"}

    def models_url(self) -> str:
        return f"{self.endpoint.address}/models"

    def fetch(self, url: str, body: Json | None = None) -> bytes:
        key = key_from(*self.key_names())
        headers = self.usual_headers | (self.key_headers(key) if key else {})
        if body is None:
            return listing.fetch(url, self.endpoint, headers)
        headers |= {"Content-Type": "application/json", "User-Agent": "egoqa (weights check)"}
        return listing.fetch(url, self.endpoint, headers, json.dumps(body).encode(), self.spec.timeout)

    def listed_models(self) -> list[Json]:
        """Raises NoListing."""
        return listing.entries(listing.parsed(self.fetch(self.models_url())))

    def is_listed(self) -> bool | None:
        try:
            rows = self.listed_models()
        except listing.NoListing:
            return None
        return listing.entry_named(rows, self.spec.name) is not None if rows else None

    def named_identity(self) -> Json:
        """A revision names the weights, so that the server may move."""
        identity: Json = {"provider": self.spec.provider, "name": self.spec.name}
        if self.spec.revision:
            return identity | {"revision": self.spec.revision}
        return identity | {"address": spellings(self.endpoint.address)[0]} if self.custom else identity

    def identify(self, store: Store, known: Json | None, online: bool) -> Json | None:
        return next(iter(self.earlier_identities(store, known)), self.named_identity())

    def earlier_identities(self, store: Store | None, known: Json | None) -> list[Json]:
        """Those that this name has had at this server, however its address was spelt. The latest comes first."""
        if "address" not in self.named_identity():
            return []
        addresses = spellings(self.endpoint.address)
        notes = (IDENTITIES.get(store, identity_note(self.spec.replace(base_url=url))) for url in addresses)
        for identity in (known, *(note.identity for note in notes if note)):
            if identity and identity.get("address") in addresses and identity not in self._identities:
                self._identities.append(identity)
        return list(self._identities)

    def defaults(self) -> Json:
        chosen = {name: getattr(self.facts, name) for name in ("max_tokens", "temperature", "thinking")}
        return {"support_frames": 5} | {name: value for name, value in chosen.items() if value is not None}

    def frame_tokens(self, max_pixels: int | None, decoding: Decoding) -> int:
        return FrameRules(self.facts, decoding.media_resolution).tokens(usual_frame(max_pixels))

    def sent_size(self, size: Size, decoding: Decoding) -> Size:
        return FrameRules(self.facts, decoding.media_resolution).kept(size)

    def size(self, request: Request) -> RequestSize:
        return self.sizer.weigh(request.messages, request.decoding)

    def output_limit(self, decoding: Decoding) -> int:
        """Every request has one, or no budget could hold."""
        return decoding.max_tokens or self.facts.max_tokens

    @property
    def flex(self) -> bool:
        return self.spec.flex and "flex" in self.options

    def batched(self, job: Job) -> bool:
        return self.spec.batch and "batch" in self.options and job.phase.suits_batch_jobs and not job.urgent

    def half_price(self, job: Job) -> bool:
        return self.flex or self.batched(job)

    def planner(self, prices: PriceBook) -> sharing.Planner:
        price = None if self.facts.cache == "automatic" else prices.price(str(self.spec))
        return sharing.Planner(self.spec.replace(flex=self.flex), self.facts, self.sizer, price)

    def check(self, job: Job) -> None:
        spec, decoding, facts = self.spec, job.request.decoding, self.facts
        if self.at_vendor and (retired := lifecycle.retirement(str(spec), prices.today())):
            raise lifecycle.Retired(str(spec), retired)
        if decoding.choices and not facts.logprobs:
            raise EgoqaError(f"{spec} returns no log-probabilities, {NEED_LOGPROBS}")
        for option, value, taken in (
            ("--thinking", decoding.thinking, facts.levels),
            ("--media-resolution", decoding.media_resolution, facts.resolutions),
        ):
            if value and value not in taken:
                remedy = f"choose from {', '.join(taken)}" if taken else "leave the option out"
                raise EgoqaError(f"{spec} does not take {option} {value}; {remedy}")
        if decoding.temperature is not None and not (self.sends_temperature(decoding) or self._idle_temperature):
            raise EgoqaError(f"{spec} refuses or ignores a temperature; leave the option out")
        if self.flex and not facts.flex:
            raise EgoqaError(f"{spec} has no flex tier; leave out --flex")
        if not facts.takes_history and any(message.role == "assistant" for message in job.request.messages):
            raise EgoqaError(f"{spec} refuses earlier turns that it did not sign, so it can take no examples")

    def sends_temperature(self, decoding: Decoding) -> bool:
        return self.facts.takes_temperature

    def check_sizes(self, jobs: Sequence[Job]) -> None:
        check_sizes(jobs, str(self.spec), self.sizer, self.output_limit)

    def estimate(self, jobs: Sequence[Job], prices: PriceBook) -> list[Usage]:
        self._estimator = self._estimator or self.planner(prices)
        usages: dict[str, Usage] = {}
        for batch in (True, False):
            part = [job for job in jobs if self.batched(job) == batch]
            found = self._estimator.estimate(part, [self._likely(job.request) for job in part], batch)
            usages |= zip((job.key for job in part), found, strict=True)
        return [usages[job.key] for job in jobs]

    def _likely(self, request: Request) -> Usage:
        limit = self.output_limit(request.decoding)
        thinking = min(ASSUMED_THINKING[request.decoding.thinking or self.facts.service_thinking or "none"], limit)
        output = min(1 if request.decoding.choices else ASSUMED_OUTPUT, limit - thinking)
        return Usage(input=self.size(request).tokens, output=output, thinking=thinking)

    def submitted(self, store: Store, identity: Json) -> set[str]:
        return {key for ticket in Tickets(store, identity).all() for key in ticket.keys}

    def assumption(self) -> str:
        facts = self.facts
        levels = ", ".join(f"{ASSUMED_THINKING[level]:,} at {level}" for level in facts.levels if level != "none")
        thinking = f"thinking tokens by level ({levels})" if facts.thinking else "no thinking unless asked for"
        start = f"Assumes {ASSUMED_OUTPUT} output tokens a call, {thinking}, and"
        cache = facts.cache if self.spec.context_cache else "automatic"
        if cache in ("breakpoint", "cache_control"):
            unsure = " In a batch job the service does not promise that." if self.spec.batch else ""
            return f"{start} that each shared prefix is written to the service's cache once, and then read.{unsure}"
        text = f"{start} no hits in the service's implicit cache."
        call = f"{sharing.FLEX_CALL_SECONDS // 60} minutes a call" if self.flex else f"{sharing.CALL_SECONDS} s a call"
        duration = f"{sharing.BATCH_HOURS:g} hour a batch job" if self.spec.batch else call
        return f"{text} Cache storage assumes {duration}." if cache == "context" else text

    def remarks(self, identity: Json) -> list[str]:
        at_once, name = self.facts.calls_at_once, str(self.spec)
        facts = (
            self._idle_temperature and "ignores the temperature that --protocol paper or an option sets",
            at_once and f"gets {counted(at_once, 'call')} at a time whatever --concurrency says, as it serves no more",
            self.facts.remark,
        )
        notices = lifecycle.notices(name, prices.today()) if self.at_vendor else []
        return notices + [f"{name} {fact}." for fact in facts if fact]


def usual_frame(max_pixels: int | None) -> Size:
    """720p, or less under this cap."""
    shrink = min(1.0, math.sqrt(max_pixels / (1280 * 720))) if max_pixels else 1.0
    return max(1, int(1280 * shrink)), max(1, int(720 * shrink))


def is_vendors_name(name: str) -> bool:
    """A proxy such as LiteLLM offers every vendor's models in one protocol, often with a prefix."""
    bare = name.lower().rpartition("/")[2]
    return bare.startswith(("claude-", "gemini-")) or bool(facts_of(f"openai/{bare}").context)


def _root(address: str) -> str:
    return address.removesuffix("/v1")
