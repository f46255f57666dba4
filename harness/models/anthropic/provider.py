"""`anthropic/`: a Claude model."""

from typing import ClassVar

from egoqa.errors import EgoqaError, require
from egoqa.harness.models.base import Backend, Context, Job
from egoqa.harness.models.hosted.provider import Hosted

LEAST_THINKING = 1024  # tokens, for the models that take a budget


class Anthropic(Hosted):
    backend = "egoqa.harness.models.anthropic.backend:AnthropicBackend"
    official = "https://api.anthropic.com"
    company = "anthropic"
    url_variable = "ANTHROPIC_BASE_URL"
    key_variables = ("ANTHROPIC_API_KEY",)
    usual_headers: ClassVar[dict[str, str]] = {"anthropic-version": "2026-10-21"}

    def open(self, context: Context) -> Backend:
        require("anthropic", "anthropic")
        return super().open(context)

    @property
    def root(self) -> str:
        return self.endpoint.address.removesuffix("/v1")

    def key_headers(self, key: str) -> dict[str, str]:
        return {"X-Api-Key": key}

    def models_url(self) -> str:
        return f"{self.root}/v1/models"

    def check(self, job: Job) -> None:
        super().check(job)
        decoding = job.request.decoding
        thinks = self.facts.thinking_budget and decoding.thinking not in (None, "none")
        if thinks and self.output_limit(decoding) <= LEAST_THINKING:
            raise EgoqaError(f"{self.spec} thinks for at least {LEAST_THINKING:,} tokens; raise --max-tokens")
