"""Run format 1, of release 0.1, has no checksums. So only its replies can tell its records from edited ones."""

import re
import unicodedata

from egoqa.harness.core.chat import Phase
from egoqa.harness.prompting.references import references
from egoqa.harness.runs.record import Record, Run


def may_have_scored(run: Run, saved: Record, today: Record) -> bool:
    """Whether that release can have given an open answer these scores. Its metrics' calls are saved."""
    exact = _words(saved.prediction) == _words(saved.answer) and bool(saved.prediction)
    measured = {value for call in run.calls.values() for value in (call.response.values or {}).items()}
    measured |= {(name, 0.0) for name in saved.scores}  # of a question without a prediction
    possible = {*today.scores.items(), *(score for score in measured if score[0] not in today.scores)}
    scores = {score for score in saved.scores.items() if score[0] != "exact_match"}
    marks = {saved.correct, saved.scores.get("exact_match")}
    return marks == {exact} and scores <= possible and {*saved.changes_in(today)} <= {"correct", "scores"}


def is_known_change(run: Run, saved: Record, today: Record) -> bool:
    """Two things have changed since: the order of options that refer to others, and how a picked type is recorded."""
    if saved.orders != today.orders:
        return any(references(next(sample.options for sample in run.samples if sample.id == saved.id)))
    classified = any(call.phase is Phase.CLASSIFICATION for call in run.calls.values())
    return classified and {*saved.changes_in(today)} <= {"type", "category", "grouped_as"}


def _words(text: str | None) -> list[str]:
    """As its exact match compared them."""
    text = unicodedata.normalize("NFKC", text or "").casefold()
    words = re.findall(r"\d+(?:\.\d+)+|[^\W_]+", re.sub("['’]", "", text))
    return [word for word in words if word not in ("a", "an", "the")] or words or text.split()
