"""Drives a hosted back end against a stand-in server, without a task or a run."""

import hashlib
import os
import ssl
from contextlib import closing
from dataclasses import dataclass, field

from PIL import Image as Pillow

from egoqa.cache.keys import digest
from egoqa.cache.store import Store
from egoqa.errors import Stopped
from egoqa.harness.core.chat import Decoding, Image, Phase, Request, Response, say
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.models.base import Context, Job
from egoqa.harness.models.hosted import retry
from egoqa.harness.models.hosted.batch import jobs as batch_jobs
from egoqa.harness.models.resolver import provider_for
from egoqa.harness.money.prices import PriceBook
from egoqa.harness.money.spending import Spending
from kit.servers import AnthropicServer, GeminiServer, OpenAIServer

PRO = "gemini/gemini-3.1-pro-preview"
GPT = "openai/gpt-4o"
LUNA = "openai/gpt-6-luna"
CLAUDE = "anthropic/claude-sonnet-5-6"
MODELS = {OpenAIServer: GPT, GeminiServer: PRO, AnthropicServer: CLAUDE}


@dataclass
class Outcome:
    responses: dict = field(default_factory=dict)  # by label
    failures: dict = field(default_factory=dict)
    stopped: str | None = None
    notices: list = field(default_factory=list)
    dollars: float = 0.0

    def total(self, name):
        return sum(getattr(response.usage, name) for response in self.responses.values())


def hurry(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_WAIT", 0.0005)
    monkeypatch.setattr(batch_jobs, "FIRST_POLL", 0.005)
    # Reading the root certificates takes most of a new client's time, and loopback needs none.
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *arguments, **options: None)


class Bench:
    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.store = Store(folder / "bench-cache")
        self.prices = PriceBook()
        hurry(monkeypatch)

    def image(self, name="frame", size=(32, 24), noise=False, max_pixels=None, suffix="jpg"):
        path = self.folder / f"{name}.{suffix}"
        if not path.exists():
            colour = tuple(hashlib.sha256(name.encode()).digest()[:3])
            pixels = os.urandom(size[0] * size[1] * 3) if noise else bytes(colour) * size[0] * size[1]
            Pillow.frombytes("RGB", size, pixels).save(path, quality=95)
        return Image(hashlib.sha256(path.read_bytes()).hexdigest(), max_pixels, str(path))

    def job(self, *messages, shared=0, label="q", phase="answers", **decoding):
        request = Request(messages or (say("user", label),), Decoding(**decoding), shared)
        return Job(digest(request.to_json()), request, Phase(phase), label)

    def about_clips(self, clips, questions, frames=6, size=(640, 480), **options):
        """Jobs as a video benchmark has them: a clip's frames, and then the question, in one message."""
        system = say("system", "You watch footage.")
        shown = [[self.image(f"clip{clip}-{n}", size) for n in range(frames)] for clip in range(clips)]
        return [
            self.job(system, say("user", *shown[clip], f"Question {n}?"), shared=1, label=f"{clip}.{n}", **options)
            for n in range(questions)
            for clip in range(clips)
        ]

    def jobs(self, count, group="", support=0, frames=1, **options):
        """Questions labelled `{group}0`, `{group}1`..., behind one example with `support` frames."""
        prefix = [say("system", f"You watch {group} footage.")]
        if support:
            prefix += [say("user", *[self.image(f"support{group}")] * support, "Example?"), say("assistant", "A")]
        shown = [self.image()] * frames
        labels = [f"{group}{n}" for n in range(count)]
        # The label comes first, so that no two questions start with the same frames.
        asked = {label: say("user", f"{label}:", *shown, f"Question {label}?") for label in labels}
        return [self.job(*prefix, asked[label], shared=len(prefix), label=label, **options) for label in labels]

    def open(self, server, model=None, limit=None, notify=print, spending=None, **spec):
        provider = provider_for(model or MODELS[type(server)], **{"base_url": server.url} | spec)
        self.spending = spending or Spending(limit, True, Watcher())
        return provider.open(Context(provider.named_identity(), self.store, self.spending, notify, self.prices))

    def complete(self, server, jobs, model=None, limit=None, on_notice=None, **spec):
        outcome = Outcome()

        def notify(text):
            outcome.notices.append(text)
            if on_notice:
                on_notice(text)

        with closing(self.open(server, model, limit, notify, **spec)) as backend:
            try:
                for results in backend.complete(jobs):
                    for job, result in results:
                        assert job.label not in outcome.responses | outcome.failures
                        if isinstance(result, Response):
                            outcome.responses[job.label] = result
                            cost = self.prices.cost(str(backend.spec), result) if limit is not None else None
                            outcome.dollars += cost.total if cost else 0.0
                        else:
                            outcome.failures[job.label] = result.message
            except Stopped as error:
                outcome.stopped = str(error)
        return outcome

    def one(self, server, job=None, **options):
        """The response to a single call."""
        outcome = self.complete(server, [job or self.job()], **options)
        assert outcome.responses, outcome
        return next(iter(outcome.responses.values()))
