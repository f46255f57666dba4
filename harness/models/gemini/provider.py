"""`gemini/` and `vertex/`: a Gemini model, on the Developer API or on Vertex."""

import re
from typing import ClassVar

from egoqa.errors import EgoqaError
from egoqa.harness.models.base import Job
from egoqa.harness.models.hosted.provider import Hosted
from egoqa.harness.models.spec import ModelSpec


class Gemini(Hosted):
    backend = "egoqa.harness.models.gemini.backend:GeminiBackend"
    official = "https://generativelanguage.googleapis.com"
    domain = "googleapis.com"
    company = "google"
    url_variable = "GOOGLE_GEMINI_BASE_URL"
    key_variables: ClassVar[tuple[str, ...]] = ("GEMINI_API_KEY", "GOOGLE_API_KEY")
    options = Hosted.options | {"flex"}

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        if not re.fullmatch(r"[\w.@-]+", spec.name):
            raise EgoqaError(f"{spec}: write the model's bare name, as in {spec.provider}/gemini-3.1-pro-preview")

    @property
    def root(self) -> str:
        """The address without an API version."""
        return re.sub(r"/v1(beta1?|alpha)?$", "", self.endpoint.address)

    def key_headers(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key}

    def models_url(self) -> str:
        return f"{self.root}/v1beta/models"


class Vertex(Gemini):
    official = "https://aiplatform.googleapis.com"
    url_variable = "GOOGLE_VERTEX_BASE_URL"
    key_variables = ("GOOGLE_API_KEY",)
    options = Hosted.options

    def credential_names(self) -> tuple[str, ...]:
        by_project = self.gets_vendor_key and not self.spec.api_key_env
        return ("GOOGLE_CLOUD_PROJECT", *self.key_names()) if by_project else self.key_names()

    def check(self, job: Job) -> None:
        if self.batched(job):
            raise EgoqaError("Vertex takes batch jobs only from Cloud Storage; leave out --batch, or use gemini/")
        super().check(job)
