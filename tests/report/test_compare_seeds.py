import statistics
from dataclasses import replace

import pytest

from egoqa.harness.report.compare.comparison import comparison
from egoqa.harness.report.compare.names import experiment_of, seed_rows
from egoqa.harness.report.compare.tables import comparison_tables
from egoqa.harness.report.formats import render
from egoqa.harness.runs.record import ModelRef
from kit.results import made, questions

SAMPLES = questions(4)


def rows_of(runs, names):
    return seed_rows(names, [*map(experiment_of, runs)], [run.header.settings["seed"] for run in runs])


def test_seeds_fold_into_a_mean_and_deviation_and_are_tested_as_one():
    seeds = [made(SAMPLES, answers, method="rd", seed=n) for n, answers in enumerate(["AAAA", "AABB", "AAAB"])]
    compared = comparison([made(SAMPLES, "ABBB"), *seeds], names="b012", row_names=["b", "rd", "rd", "rd"])
    result = compared.to_json()
    base, row = result["folded"]
    assert [run["accuracy"] for run in result["runs"]] == [0.25, 1, 0.5, 0.75]
    assert (row["accuracy"], row["std"], row["runs"], row["seeds"]) == (0.75, 0.25, ["0", "1", "2"], [0, 1, 2])
    assert row["groups"]["surgery"]["std"] == statistics.stdev([1, 0, 0.5])
    assert (base["accuracy"], base["std"], row["questions"]) == (0.25, None, 4)
    (pair,) = result["pairs"]
    assert (pair["run"], pair["questions"], pair["difference"], pair["fixed"]) == ("rd", 4, 0.5, ["1", "2"])
    printed = render(comparison_tables(compared), "markdown")
    assert "| rd (3 seeds) | 100.0% | 50.0% | 75.0% | 25.0% |" in printed
    assert "SD is over seeds." in printed


def test_one_seeds_warning_marks_the_whole_row():
    runs = [made(SAMPLES, "AAAA"), made(SAMPLES, "AABB", seed=1, header={"finished": False})]
    assert comparison_tables(comparison(runs, row_names="aa"))[0].rows[0][0] == "a (2 seeds, incomplete)"


def test_seeds_that_gave_the_same_replies_are_remarked():
    result = comparison([made(SAMPLES, "AABB", seed=seed) for seed in (0, 1)], row_names="aa").to_json()
    assert "Every seed of a gave the same replies" in result["remarks"][0]


@pytest.mark.parametrize(
    "other",
    [
        {"method": "rd"},
        {"header": {"identity": {"commit": "2"}}},
        {"header": {"adapter": "ft"}},
        {"header": {"templates": {"system": "Hi"}}},
        {"header": {"judges": [ModelRef("openai/j", {})]}},
        {"seed": 0},
    ],
)
def test_only_runs_that_differ_in_the_seed_alone_fold(other):
    runs = [made(SAMPLES, "AAAA"), made(SAMPLES, "AAAA", **({"seed": 1} | other))]
    assert rows_of(runs, ["a0", "a1"]) == ["a0", "a1"]


@pytest.mark.parametrize(
    ("names", "row"),
    [
        (["rd-seed0", "rd-seed1"], "rd"),
        (["seed=0 rd", "seed=1 rd"], "rd"),
        (["rd seed=0 frames=4", "rd seed=10 frames=4"], "rd frames=4"),
        (["rd0", "rd1"], "rd"),
        (["monday", "friday"], "monday + friday"),
    ],
)
def test_a_folded_row_is_named_by_what_its_runs_share(names, row):
    assert rows_of([made(SAMPLES, "AAAA", seed=seed) for seed in (0, 1)], names) == [row, row]


def test_a_judge_that_one_seed_lacks_is_not_averaged_over_the_others():
    samples = questions(2, answer="cup", options=())
    judged = made(samples, ["cup"] * 2, header={"judges": [ModelRef("j", {})]})
    verdict = {"j": {"status": "judged", "correct": True, "score": 5}}
    judged = replace(judged, records=[replace(record, verdicts=verdict) for record in judged.records])
    (row,) = comparison([judged, made(samples, ["mug"] * 2, seed=1)], row_names="aa").to_json()["folded"]
    assert list(row["measures"]) == ["accuracy"]
