"""The options of models behind HTTP."""

from functools import partial

from egoqa.harness.core.options import Need, option
from egoqa.harness.models.spec import ModelSpec

_hosted = partial(option, heading="Hosted models", needs=Need.PROVIDER, recorded=False)


class HostedSpec(ModelSpec):
    concurrency: int = _hosted(int, "How many calls to a hosted model run at once.", 8, most=1024)
    rpm: float | None = _hosted(float, "Most hosted requests a minute.", least=0.01)
    timeout: float = _hosted(float, "Seconds to wait for a hosted call.", 300.0, least=0.01)
    batch: bool = _hosted(bool, "Send the answers as a batch job, at half price.", False)
    flex: bool = _hosted(bool, "Use Gemini's or OpenAI's flex tier: half price, and minutes a call.", False)
    context_cache: bool = _hosted(bool, "Keep shared prefixes in the service's cache, where that pays.", True)
