"""The log-probabilities of option letters, from a service's list of likely first tokens."""

import math
from collections.abc import Iterable, Sequence

from egoqa.harness.core.chat import Usage
from egoqa.harness.models.hosted.faults import Fault, Kind

NEEDED_BY = "which --answer-by logprobs and the methods verify, pairwise and similar need"


def letter_values(top: Iterable[tuple[str, float]], choices: Sequence[str], usage: Usage) -> dict[str, float]:
    """With or without a space before it, and a word in its likeliest case. A choice that is not listed is left out."""
    tokens = dict(top)
    if not tokens:
        raise Fault(Kind.FATAL, f"the server returned no log-probabilities, {NEEDED_BY}", usage=usage)
    values: dict[str, float] = {}
    for choice in choices:
        for spelling in {choice, choice.lower(), choice.upper()} if len(choice) > 1 else {choice}:
            found = [value for token, value in tokens.items() if token.strip() == spelling and math.isfinite(value)]
            if found:
                total = max(found) + math.log(sum(math.exp(value - max(found)) for value in found))
                values[choice] = max(total, values.get(choice, -math.inf))
    return values
