"""Text metrics as models. Their scores are cached like any reply, so re-scoring needs neither torch nor NLTK."""

from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from types import SimpleNamespace

from egoqa.cache.keys import Json
from egoqa.cache.store import Store
from egoqa.errors import EgoqaError, Unavailable, require
from egoqa.harness.core.chat import Request, Response, say
from egoqa.harness.models.base import Backend, Context, Job, Provider, Result
from egoqa.harness.models.metrics.words import ascii_words, own_words
from egoqa.harness.models.spec import ModelSpec

METRICS = ("sim", "rouge_l", "meteor")
SIM_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

_VERSION = 1  # raise it when a definition changes
_CHUNK = 256
_IN_WORDS = "split at spaces"

Scorer = Callable[[Sequence[tuple[str, str]]], list[float]]
"""From (reference, prediction) pairs to their scores. ROUGE-L and METEOR take words with spaces between them."""


def metric_request(name: str, reference: str, prediction: str) -> Request:
    """A pair that needs its own words is asked as those, so a score cached for its ASCII words is not served for it."""
    if name != "sim" and (words := own_words(name, reference, prediction)):
        return Request((say("user", *map(" ".join, words), _IN_WORDS),))
    return Request((say("user", reference, prediction),))


class TextMetric(Provider):
    local = small = True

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
        return identity | {"model": SIM_MODEL, "commit": sim_commit()} if online else None

    def open(self, context: Context) -> Backend:
        name = self.spec.name
        if name == "sim":
            return _Scoring(name, _sim(context.identity["commit"]))
        return _Scoring(name, _meteor() if name == "meteor" else _rouge_l())


class _Scoring(Backend):
    def __init__(self, name: str, score: Scorer) -> None:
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


def _rouge_l() -> Scorer:
    require("metrics", "rouge_score", "nltk")
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=str.split))
    return lambda pairs: [float(scorer.score(*pair)["rougeL"].fmeasure) for pair in pairs]


def _meteor() -> Scorer:
    require("metrics", "nltk")
    from nltk.translate.meteor_score import single_meteor_score

    from egoqa.harness.models.metrics.wordnet import load_wordnet

    wordnet = load_wordnet()
    return lambda pairs: [
        float(single_meteor_score(reference.split(), prediction.split(), wordnet=wordnet))
        for reference, prediction in pairs
    ]


def sim_commit() -> str:
    """The hub's present commit, or that of the downloaded copy where the hub cannot be reached."""
    require("metrics", "sentence_transformers")
    from httpx2 import HTTPError
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(SIM_MODEL, "modules.json")).parent.name
    except (OSError, HTTPError) as error:  # the hub's client lets its HTTP library's errors through
        raise _no_model(error) from None


def _sim(commit: str) -> Scorer:
    require("metrics", "sentence_transformers")
    from httpx2 import HTTPError
    from safetensors import SafetensorError
    from sentence_transformers import SentenceTransformer
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    try:
        # On the CPU it takes seconds, gives the same scores everywhere, and leaves the GPU to the model under test.
        model = SentenceTransformer(SIM_MODEL, revision=commit, device="cpu")
    except (OSError, HTTPError, ValueError, SafetensorError) as error:  # the last two for a damaged download
        raise _no_model(error) from None

    def score(pairs: Sequence[tuple[str, str]]) -> list[float]:
        texts = sorted({text for pair in pairs for text in pair})
        # The tokenizer refuses a lone surrogate, which a cut-off reply can end in.
        valid = [text.encode(errors="replace").decode() for text in texts]
        vectors = dict(zip(texts, model.encode(valid, normalize_embeddings=True, show_progress_bar=False), strict=True))
        return [min(1.0, float(vectors[reference] @ vectors[prediction])) for reference, prediction in pairs]

    return score


def _no_model(error: Exception) -> Unavailable:
    cause = str(error).strip().partition("\n")[0] or type(error).__name__
    return Unavailable(f"Sim needs {SIM_MODEL}, which cannot be had ({cause}). Run: hf download {SIM_MODEL}")
