"""Whether a run's seed can change its result."""

import re

from egoqa.cache.keys import Json
from egoqa.harness.methods import METHODS
from egoqa.harness.runs.record import Run

IDLE_SEED = (
    "no reply is sampled and nothing is drawn by seed, so every seed pays again for the same prompts. "
    "--shuffle-support, --shuffles or a --temperature above 0 would make seeds differ"
)
_ROUTED_TO = re.compile(r'"method": "([^"]*)"')  # in the JSON of a run's routes


def seed_matters(run: Run) -> bool:
    """False only where it is certain. `run` may be a dry run."""
    settings = run.header.settings
    if settings["shuffles"] or plugin_methods(settings):  # a plug-in may do anything with the seed
        return True
    if run.header.uses_support and (settings["shuffle_support"] or settings["support_size"]):
        return True
    return any(call.request.decoding.is_sampled for call in run.calls.values() if not call.phase.is_grading)


def plugin_methods(settings: Json) -> set[str]:
    """The names of the methods in a run's settings that are not egoqa's own."""
    return {settings["method"], *_ROUTED_TO.findall(" ".join(settings["method_option"]))} - METHODS.built_in.keys()
