"""Each metric from its standard library, imported only when there is something new to score."""

from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace

from egoqa.errors import Unavailable, require

Scorer = Callable[[Sequence[tuple[str, str]]], list[float]]
"""From (reference, prediction) pairs to their scores. ROUGE-L and METEOR take words with spaces between them."""

SIM_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def rouge_l() -> Scorer:
    require("metrics", "rouge_score", "nltk")
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=str.split))
    return lambda pairs: [float(scorer.score(*pair)["rougeL"].fmeasure) for pair in pairs]


def meteor() -> Scorer:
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
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(SIM_MODEL, "modules.json")).parent.name
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        raise _no_model(error) from None


def sim(commit: str) -> Scorer:
    require("metrics", "sentence_transformers")
    from sentence_transformers import SentenceTransformer
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    try:
        # On the CPU it takes seconds, gives the same scores everywhere, and leaves the GPU to the model under test.
        model = SentenceTransformer(SIM_MODEL, revision=commit, device="cpu")
    except Exception as error:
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
