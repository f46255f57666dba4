"""The options of models behind HTTP."""

from functools import partial

from egoqa.harness.core.options import Need, option
from egoqa.harness.models.spec import ModelSpec

_hosted = partial(option, heading="Hosted models", needs=Need.PROVIDER, recorded=False)


class HostedSpec(ModelSpec):
    concurrency: int = _hosted(int, "Most calls to a hosted model at once.", 8, most=1024)
    rpm: float | None = _hosted(float, "Most calls a minute to a hosted model.", least=0.01)
    timeout: float = _hosted(float, "Seconds to wait for a hosted call.", 300.0, least=0.01)
    batch: bool = _hosted(bool, "Send the answers as a batch job, at half price.", False)
    flex: bool = _hosted(bool, "Use Gemini's or OpenAI's flex tier: half price, but a call may take minutes.", False)
    context_cache: bool = _hosted(
        bool, "Have the service cache the start that prompts share, if that is cheaper.", True
    )
