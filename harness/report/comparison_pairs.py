"""Runs against each other, question by question."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from egoqa.cache.keys import Json
from egoqa.harness.models.metrics.words import exact_match
from egoqa.harness.report.comparison_questions import choices
from egoqa.harness.report.measures import grouped, measures, per_question
from egoqa.harness.report.stats import CONFIDENCE, holm, paired_test
from egoqa.harness.runs.record import Record, Run

WINNING_SIM = 0.8
ALL_PAIRS_UP_TO = 4
_LEVEL = round(1 - CONFIDENCE, 6)
_LEAST_VIDEOS = 6  # with five, even the most lopsided result has p = 2 / 32
_TEST_KEYS = ("questions", "videos", "difference", "interval", "p", "p_holm", "verdict", "why", "fixed", "broken")


def is_right(measure: str, share: float) -> bool:
    """Whether a question counts as answered well, from its value as a share of the measure's top."""
    return share >= WINNING_SIM if measure == "sim" else share > 0.5


def same_answer(a: str | None, b: str | None, open_ended: bool) -> bool:
    """Two replies without an answer do not agree on anything."""
    return a is not None and b is not None and (a == b or (open_ended and exact_match(a, b)))


def pairs(runs: Mapping[str, Run], measure: str | None, by: str, seed: int) -> list[Json]:
    """`runs` are by name, and have the same questions. Without a measure, only their agreement is known."""
    first = next(iter(runs))
    groups = grouped(runs[first].records, by)
    given = {name: choices(run) for name, run in runs.items()}
    found: list[Json] = []
    for against, name in combinations(runs, 2):
        if against == first or len(runs) <= ALL_PAIRS_UP_TO:
            before, after = runs[against], runs[name]
            agreement = _agreement(given[against], given[name], before.header.open_ended)
            overall, *parts = _tests(before, after, measure, [before.records, *groups.values()], seed)
            by_group = dict(zip(groups, parts, strict=True)) if len(groups) > 1 else {}
            found.append({"run": name, "against": against, "agreement": agreement, **overall, "groups": by_group})
    # Two families, so that looking at the groups takes no power from the overall tests.
    _add_verdicts(found)
    _add_verdicts([test for pair in found for test in pair["groups"].values()])
    return found


def wins(runs: Sequence[Run]) -> list[list[str]] | None:
    """For each run, the questions on which its Sim is at least 0.8 and above every other run's."""
    scored = [measures(run) for run in runs]
    if len(runs) < 2 or not all("sim" in found for found in scored):
        return None
    sims = [per_question(run.records, found["sim"]) for run, found in zip(runs, scored, strict=True)]
    won: list[list[str]] = [[] for _ in runs]
    for name in sims[0]:
        values = [sim[name] for sim in sims]
        if (best := max(values)) >= WINNING_SIM and values.count(best) == 1:
            won[values.index(best)].append(name)
    return won


def _agreement(a: Mapping[str, str | None], b: Mapping[str, str | None], open_ended: bool) -> float:
    return sum(same_answer(text, b[question], open_ended) for question, text in a.items()) / len(a)


def _tests(before: Run, after: Run, name: str | None, parts: Sequence[Sequence[Record]], seed: int) -> list[Json]:
    """One test for each part of the questions."""
    first, second = measures(before), measures(after)
    if name is None or name not in first or name not in second:
        return [dict.fromkeys(_TEST_KEYS) for _ in parts]
    old, new = per_question(before.records, first[name]), per_question(after.records, second[name])
    # A judge's unreadable verdict takes the question out of both sides.
    videos = [{record.id: record.video for record in part if record.id in old and record.id in new} for part in parts]
    return [_test(old, new, questions, name, first[name].top, seed) for questions in videos]


def _test(
    old: Mapping[str, float], new: Mapping[str, float], videos: Mapping[str, str], name: str, top: float, seed: int
) -> Json:
    """`videos` has the questions to test, each with its source video."""
    result: Json = dict.fromkeys(_TEST_KEYS)
    if not videos:
        return result
    a, b = ([min(1.0, max(0.0, values[question] / top)) for question in videos] for values in (old, new))
    test = paired_test(a, b, list(videos.values()), seed=seed)
    change = [is_right(name, y) - is_right(name, x) for x, y in zip(a, b, strict=True)]
    return result | {
        "questions": len(videos),
        "videos": test.clusters,
        "difference": test.difference * top,
        "interval": test.interval and [bound * top for bound in test.interval],
        "p": test.p,
        "fixed": [question for question, step in zip(videos, change, strict=True) if step > 0],
        "broken": [question for question, step in zip(videos, change, strict=True) if step < 0],
    }


def _add_verdicts(family: Sequence[Json]) -> None:
    tested = [test for test in family if test["p"] is not None]
    for test, corrected in zip(tested, holm([test["p"] for test in tested]), strict=True):
        test["p_holm"] = corrected
        test["verdict"], test["why"] = _verdict(test), _why_at_odds(test)


def _verdict(test: Json) -> str:
    if test["p_holm"] < _LEVEL:
        return "better" if test["difference"] > 0 else "worse"
    return "too few videos" if test["videos"] < _LEAST_VIDEOS else "no clear gap"


def _why_at_odds(test: Json) -> str | None:
    """Why the verdict and the interval seem to disagree, or None where they agree."""
    significant = test["p_holm"] < _LEVEL
    if not test["interval"] or significant == (test["interval"][0] > 0 or test["interval"][1] < 0):
        return None
    if significant:
        return "The interval includes 0, but it is an approximation. The verdict follows the test, and is borderline."
    if test["videos"] < _LEAST_VIDEOS:
        return "The interval leaves out 0, but five videos or fewer are too few to trust it, or to pass the test."
    if test["p"] < _LEVEL:
        return "The interval leaves out 0, but only the verdict allows for the number of comparisons made."
    return (
        "The interval leaves out 0, but it is an approximation, and a poor one where the runs differ on few videos. "
        "The verdict follows the test."
    )
