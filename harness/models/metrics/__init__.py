"""Text metrics as models. Their scores are cached like any reply, so re-scoring needs neither torch nor NLTK."""

from collections.abc import Generator, Sequence

from egoqa.cache.keys import Json
from egoqa.cache.store import Store
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Request, Response, say
from egoqa.harness.models.base import Backend, Context, Job, ModelSpec, Provider, Result
from egoqa.harness.models.metrics import scorers
from egoqa.harness.models.metrics.words import ascii_words, exact_match, own_words

__all__ = ["METRICS", "TextMetric", "exact_match", "metric_request"]

METRICS = ("sim", "rouge_l", "meteor")

_VERSION = 1  # raise it when a definition changes
_CHUNK = 256
_IN_WORDS = "split at spaces"


def metric_request(name: str, reference: str, prediction: str) -> Request:
    """A pair that needs its own words is asked as those, so a score cached for its ASCII words is not served for it."""
    if name != "sim" and (words := own_words(name, reference, prediction)):
        return Request((say("user", *map(" ".join, words), _IN_WORDS),))
    return Request((say("user", reference, prediction),))


class TextMetric(Provider):
    local = True

    def __init__(self, spec: ModelSpec) -> None:
        if spec.name not in METRICS:
            raise EgoqaError(f"unknown metric {spec.name!r}; choose from {', '.join(METRICS)}")
        super().__init__(spec)

    def identify(self, store: Store, known: Json | None, online: bool) -> Json | None:
        if known and known.get("version") == _VERSION:
            return known
        identity: Json = {"provider": "metric", "name": self.spec.name, "version": _VERSION}
        if self.spec.name != "sim":
            return identity
        return identity | {"model": scorers.SIM_MODEL, "commit": scorers.sim_commit()} if online else None

    def open(self, context: Context) -> Backend:
        name = self.spec.name
        if name == "sim":
            return _Scoring(name, scorers.sim(context.identity["commit"]))
        return _Scoring(name, scorers.meteor() if name == "meteor" else scorers.rouge_l())


class _Scoring(Backend):
    def __init__(self, name: str, score: scorers.Scorer) -> None:
        self._name, self._score = name, score

    def complete(self, jobs: Sequence[Job]) -> Generator[list[Result], None, None]:
        for start in range(0, len(jobs), _CHUNK):
            chunk = jobs[start : start + _CHUNK]
            scores = self._score([self._pair(job.request) for job in chunk])
            yield [(job, Response("", values={self._name: score})) for job, score in zip(chunk, scores, strict=True)]

    def _pair(self, request: Request) -> tuple[str, str]:
        match [message.parts for message in request.messages]:
            case [(str(reference), str(prediction))] if self._name != "sim":
                return " ".join(ascii_words(reference)), " ".join(ascii_words(prediction))
            case [(str(reference), str(prediction), *rest)] if rest in ([], [_IN_WORDS]):
                return reference, prediction
        raise EgoqaError(f"metric/{self._name} compares a reference with a prediction; it cannot answer or judge")
