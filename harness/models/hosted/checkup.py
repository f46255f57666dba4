"""One small question about two images, asked twice, to learn whether a service works before a run pays for it."""

import random
import re
import tempfile
from contextlib import closing
from hashlib import sha256
from pathlib import Path

from PIL import Image as Pillow

from egoqa.cache.keys import Json
from egoqa.cache.store import Store
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Decoding, Image, Phase, Request, Response, say
from egoqa.harness.models.base import Context, Failure, Job
from egoqa.harness.models.hosted.provider import Hosted
from egoqa.harness.money.prices import PriceBook
from egoqa.harness.money.spending import Spending

_COLOURS = ("red", "green", "blue", "yellow")
_QUESTION = "What colour is the first image, and what colour is the second?"
_ENDINGS = (" Name both colours.", " Name the two colours.")  # the second call can read the first's prefix
_MOST_TOKENS = 2048


def check_up(provider: Hosted, prices: PriceBook, spending: Spending) -> Json:
    """The replies go into no cache of ours, so each check is a new one."""
    colours = random.sample(_COLOURS, 2)
    with tempfile.TemporaryDirectory(prefix="egoqa-") as folder, Store(folder) as store:
        jobs = _jobs(provider, [_image(colour, Path(folder)) for colour in colours])
        for job in jobs:
            provider.check(job)
        context = Context(provider.named_identity(), store, spending, spending.watcher.note, prices)
        with closing(provider.open(context)) as backend:
            replies = [reply for results in backend.complete(jobs) for _, reply in results]
    if failure := next((reply for reply in replies if isinstance(reply, Failure)), None):
        raise EgoqaError(f"{provider.spec} did not answer: {failure.message}")
    responses = [reply for reply in replies if isinstance(reply, Response)]
    named = [list(dict.fromkeys(re.findall("|".join(_COLOURS), reply.text.lower()))) for reply in responses]
    return {
        "model": str(provider.spec),
        "answered_as": responses[0].version,
        "shown": colours,
        "replies": [response.text for response in responses],
        "images": colours in named,
        "usage": all(response.usage.reported for response in responses),
        "caching": any(response.usage.cached for response in responses),
        "usd": prices.total((str(provider.spec), one) for one in (*responses, *(r.response for r in spending.billed))),
    }


def _image(colour: str, folder: Path) -> Image:
    Pillow.new("RGB", (224, 224), colour).save(path := folder / f"{colour}.jpg")
    return Image(sha256(path.read_bytes()).hexdigest(), path=str(path))


def _jobs(provider: Hosted, images: list[Image]) -> list[Job]:
    facts = provider.facts
    decoding = Decoding(min(facts.max_tokens, _MOST_TOKENS), facts.temperature, thinking=facts.thinking)
    frames = provider.size(Request((say("user", *images),), decoding)).tokens
    # A service caches only a prefix of some length. A line of this takes more than the five tokens that we count.
    lines = max(0, facts.cache_minimum - frames) * 11 // 50
    notes = "".join(f"Note {number:03} is blank.\n " for number in range(lines))
    system = say("system", f"Ignore these notes.\n{notes}Answer briefly.")
    requests = [Request((system, say("user", *images, _QUESTION + ending)), decoding, 1) for ending in _ENDINGS]
    return [Job(str(number), request, Phase.ANSWERS, "the check") for number, request in enumerate(requests)]
