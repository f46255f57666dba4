"""`openai/`, and the short names for other services that speak its protocol."""

import os
import re
from typing import ClassVar

from egoqa.cache.keys import Json
from egoqa.harness.models.hosted.provider import Hosted
from egoqa.harness.models.openai.model import ChatModel
from egoqa.harness.models.spec import ModelSpec


class OpenAI(ChatModel):
    backend = "egoqa.harness.models.openai.backend:OpenAIBackend"
    official = "https://api.openai.com/v1"
    domain = "api.openai.com"
    company = "openai"
    url_variable = "OPENAI_BASE_URL"
    key_variables: ClassVar[tuple[str, ...]] = ("OPENAI_API_KEY",)
    options = Hosted.options | {"flex"}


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
