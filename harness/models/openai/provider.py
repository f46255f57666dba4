"""`openai/`, and the short names for other services that speak its protocol."""

import os
import re
import time
from collections.abc import Callable
from typing import ClassVar

from egoqa.cache.keys import Json
from egoqa.cache.store import Store
from egoqa.errors import Stopped
from egoqa.harness.core.chat import Decoding, Response
from egoqa.harness.models.hosted.listing import NoListing
from egoqa.harness.models.hosted.provider import Hosted, is_vendors_name, usual_frame
from egoqa.harness.models.hosted.request_size import squares
from egoqa.harness.models.openai import served
from egoqa.harness.models.released import with_history
from egoqa.harness.models.spec import ModelSpec
from egoqa.harness.runs.record import Imprint

_PAUSES = (0.2, 0.5, 0.0)  # seconds after each try at the listing


class OpenAI(Hosted):
    """A model behind OpenAI's chat completions: OpenAI's own, or one on a compatible server."""

    backend = "egoqa.harness.models.openai.backend:OpenAIBackend"
    official = "https://api.openai.com/v1"
    domain = "api.openai.com"
    company = "openai"
    url_variable = "OPENAI_BASE_URL"
    key_variables: ClassVar[tuple[str, ...]] = ("OPENAI_API_KEY",)
    options = Hosted.options | {"flex"}
    lists_weights: ClassVar[bool] = True  # at another address than the vendor's, /models says what it serves
    extra_body: ClassVar[Json] = {}
    listed: served.Served | None = None  # what the server said when it was last asked

    @property
    def compatible(self) -> bool:
        """Not one of OpenAI's models at OpenAI, Azure or a proxy."""
        return not (self.spec.provider in ("openai", "azure") and (self.facts.context or self.at_vendor))

    def identify(self, store: Store, known: Json | None, online: bool) -> Json | None:
        if not self._watched():
            return super().identify(store, known, online)
        earlier, plain = self.earlier_identities(store, known), self.named_identity()
        if not online:
            return earlier[0] if earlier else None
        for pause in _PAUSES:
            try:
                self.listed = served.read(self)
            except NoListing as fault:
                if fault.status == 403 and not any("serves" in identity for identity in earlier):
                    return earlier[0] if earlier else plain  # a key that may chat but not list
                if known or not fault.reached:
                    return None
                cause = f"{fault}; name its key with --api-key-env" if fault.status == 401 else str(fault)
                time.sleep(pause)
            else:
                return self.listed.identity(plain, with_history(store, plain, earlier))
        # A passing fault must not give the model a second identity, under which every call is paid again.
        raise Stopped(
            f"{self.models_url()} does not say what it serves ({cause}). Run the command again when it does, "
            "or name the weights yourself with --revision"
        )

    def imprint(self, quick: bool, billed: Callable[[Response], None]) -> Imprint | None:
        """A vendor's model is not asked, also behind a proxy: each call is billed, and its name fixes its weights."""
        holds_weights = self.listed and self.listed.kind in served.ENGINES
        vendors = self.at_vendor or self.facts.context or is_vendors_name(self.spec.name)
        return served.imprint(self, quick, billed) if self._watched() and (holds_weights or not vendors) else None

    def _watched(self) -> bool:
        return self.lists_weights and self.custom and not self.spec.revision

    def output_limit(self, decoding: Decoding) -> int:
        return 1 if decoding.choices else super().output_limit(decoding)

    def sends_temperature(self, decoding: Decoding) -> bool:
        return super().sends_temperature(decoding) or decoding.thinking == "none"

    def frame_tokens(self, max_pixels: int | None, decoding: Decoding) -> int:
        """A plain count of patches. --dialogue-tokens cuts prompts by it, so a finer one would miss existing caches."""
        if self.facts.tile_tokens or self.facts.frame_tokens:
            return super().frame_tokens(max_pixels, decoding)
        return squares(usual_frame(max_pixels), self.facts.patch)


class OpenRouter(OpenAI):
    official = "https://openrouter.ai/api/v1"
    domain = "openrouter.ai"
    company = "openrouter"
    url_variable = "OPENROUTER_BASE_URL"
    key_variables = ("OPENROUTER_API_KEY",)
    options = Hosted.options - {"batch"}
    extra_body: ClassVar[Json] = {"transforms": []}  # or it would cut the middle out of a prompt that is too long


class Azure(OpenAI):
    """The name is that of a deployment."""

    official = domain = ""  # each customer has an address of their own
    url_variable = "AZURE_OPENAI_ENDPOINT"
    key_variables = ("AZURE_OPENAI_API_KEY",)
    options = Hosted.options - {"batch"}
    lists_weights = False  # it lists the models that could be deployed

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.vendor, self.free, self.may_answer_to_any_name = "microsoft", False, False

    @property
    def compatible(self) -> bool:
        return False

    def usual_url(self) -> str | None:
        url = super().usual_url()
        return url and f"{url.rstrip('/').removesuffix('/v1').removesuffix('/openai')}/openai/v1"


class Ollama(OpenAI):
    official = domain = ""
    url_variable = "OLLAMA_HOST"
    key_variables = ()
    options = Hosted.options - {"batch"}

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.may_answer_to_any_name = False

    def usual_url(self) -> str:
        """As Ollama reads its variable: the scheme and the port may be left out."""
        host = os.environ.get(self.url_variable, "").strip().rstrip("/").removesuffix("/v1")
        if "://" in host:
            return f"{host}/v1"
        name, port = re.split(r"(?::(\d+))?$", host, maxsplit=1)[:2]
        return f"http://{name or '127.0.0.1'}:{port or 11434}/v1"
