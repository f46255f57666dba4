"""The models that one command uses, and the cache and the budget that they share."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Self

from egoqa.cache.keys import Json, digest
from egoqa.cache.notes import IDENTITIES
from egoqa.cache.store import Store
from egoqa.harness.core.addresses import without_address
from egoqa.harness.core.chat import Response
from egoqa.harness.core.files import user_path
from egoqa.harness.core.settings import Settings
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.models.base import Provider
from egoqa.harness.models.cached import CachedModel, identity_note
from egoqa.harness.models.ledger import Lookup
from egoqa.harness.models.released import is_fault, stored_reply
from egoqa.harness.models.resolver import has_server, require_one_api, resolve
from egoqa.harness.models.spec import ModelSpec
from egoqa.harness.models.vllm.keeper import keeper
from egoqa.harness.money.prices import PriceBook
from egoqa.harness.money.spending import Billed, Charge, Spending
from egoqa.harness.runs.record import Header, ModelRef, Run


class ModelsInUse:
    """A context manager that closes every model and the cache at its end."""

    def __init__(
        self, settings: Settings, watcher: Watcher, online: bool = True, spending: Spending | None = None
    ) -> None:
        """`settings` are the user's, over the task's. Unless `online`, no identity is looked up over the network."""
        self.settings, self.watcher, self.online = settings, watcher, online and not settings.offline
        self.spending = spending or Spending(settings.budget, settings.yes, watcher)
        self.named: list[CachedModel] = []  # two names for the same weights share one entry of `_by_identity`
        self._by_identity: dict[str, CachedModel] = {}
        self._from_run: dict[str, Json] = {}
        self._store: Store | None = None
        self._prices: PriceBook | None = None
        self._billed_before = len(self.spending.billed)  # a suite's runs share one book
        self._cleanup = ExitStack()

    @property
    def store(self) -> Store:
        """Opened on first use, since re-scoring a run needs no cache."""
        if self._store is None:
            self._store = self._cleanup.enter_context(Store(self.settings.cache))
        return self._store

    def add(self, provider: Provider, known: Json | None = None) -> CachedModel:
        """Find out the model's identity. This loads nothing."""
        known = known or self._from_run.get(identity_note(provider.spec))
        model = CachedModel(provider, self.store, self.online, known, partial(self._bill_check, str(provider.spec)))
        if self.online and model.identified and not model.confirmed:
            self.watcher.note(f"{model.name} cannot be reached now, so the replies of its last known weights are used.")
        self._cleanup.callback(model.close)
        self.named.append(model)
        return self._by_identity.setdefault(digest(model.identity), model)

    def candidate(self) -> CachedModel:
        """The model that the run is about."""
        return self.add(resolve(self.settings.model, self.settings, candidate=True))

    def helpers(self, names: Sequence[str]) -> list[CachedModel]:
        """Judges, a reader, or a method's other models."""

        def known(spec: ModelSpec) -> bool:
            return identity_note(spec) in self._from_run or bool(IDENTITIES.get(self.store, identity_note(spec)))

        if self.settings.base_url and not has_server(self.settings.model):
            require_one_api(name for name in names if name == without_address(name))
        return [
            self.add(resolve(name, self.settings, online=self.online, known=known)) for name in dict.fromkeys(names)
        ]

    def find(self, reference: ModelRef) -> CachedModel | None:
        """None for a judge of a saved run that this command did not name."""
        return self._by_identity.get(digest(reference.identity))

    @property
    def distinct(self) -> list[CachedModel]:
        """One for each set of weights, though it may be named twice: as the model and as its judge, say."""
        return list(self._by_identity.values())

    def learn_identities(self, header: Header) -> None:
        """Take identities from a run folder, for --offline and for a cache that does not know them."""
        for model in header.all_models:
            if not self.online or not IDENTITIES.get(self.store, model.identity_note):
                self._from_run[model.identity_note] = model.identity

    def make_room_for(self, model: CachedModel) -> None:
        """A local judge needs the device that the answering model had. Embeddings and text metrics do not."""
        large = [one for one in self.distinct if one.provider.local and not (one.provider.embeds or one.provider.small)]
        if model in large:
            for other in large:
                if other is not model:
                    other.close()
            keeper().release(unless=model.identity)

    def lookup(self, saved: Run | None) -> Lookup:
        """A saved run's own replies come before the cache's, so that continuing it never changes what it has.

        But a server's fault that it holds as a reply is asked again, where this command can ask that model.
        """
        asked = set() if self.settings.offline else {model.name for model in self.named}

        def stored(key: str) -> Response | None:
            call = saved.calls.get(key) if saved else None
            if call and not (call.model in asked and is_fault(call.model, call.response)):
                return call.response
            return stored_reply(self.store.get(key)) if self.named else None

        return stored

    def price_book(self, saved: Run | None) -> PriceBook:
        """A saved run keeps the prices that it was made at."""
        overrides = user_path(self.settings.prices) if self.settings.prices else None
        free = {model.name for model in self.named if model.provider.local or model.provider.free}
        self._prices = PriceBook(saved.header.prices if saved else None, overrides, store=self._store, free=free)
        return self._prices

    @property
    def billed(self) -> list[Billed]:
        """These models' part of the book."""
        return self.spending.billed[self._billed_before :]

    def _bill_check(self, model: str, response: Response) -> None:
        usd = (self._prices or self.price_book(None)).total([(model, response)])
        self.spending.add(Charge(model, "weights", usd or 0.0))
        self.spending.billed.append(Billed(model, response))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
