"""`python tests/report/test_stats.py` prints the simulation table in docs/comparing.md."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import pytest

from egoqa.harness.report.stats import holm, interval, mean, paired_test, t_quantile

# Questions per source video in EgoCross's test set.
SIZES = {
    "surgery": [29, 29, 28, 27, *[20] * 5, *[12] * 4, 11, 11],
    "industry": [*[17] * 10, 15, *[12] * 5],
    "xsports": [*[12] * 7, *[11] * 3, *[9] * 9, *[8] * 6],
    "animal": [6, *[5] * 9, *[4] * 12, *[3] * 5, *[2] * 20, *[1] * 29],
}
ALL = [size for sizes in SIZES.values() for size in sizes]
UNEVEN = {"a/a": (300, 30), "b/b": (120, 25), "c/easy": (40, 12), "c/hard": (80, 20), "d/d": (60, 6)}


class Rates(NamedTuple):
    covered: float
    covered_ignoring_clusters: float
    difference_covered: float
    rejected: float


def simulate(sizes: list[int], accuracy: float, correlation: float, trials: int) -> Rates:
    """Two equally good models. A video has its own difficulty for each, and half the questions are shared luck."""
    random = np.random.default_rng(0)
    video = np.repeat(np.arange(len(sizes)), sizes)
    clusters, singles = [str(v) for v in video], [str(i) for i in range(len(video))]
    weight = 1 / max(correlation, 1e-9) - 1
    hits = np.zeros(4)
    for _ in range(trials):
        skill = random.beta(accuracy * weight, (1 - accuracy) * weight, (2, len(sizes)))[:, video]
        a, b = (random.random(skill.shape) < skill).astype(float)
        b = np.where(random.random(len(video)) < 0.5, a, b)
        paired = paired_test(a.tolist(), b.tolist(), clusters)
        bounds, naive = interval(a.tolist(), clusters), interval(a.tolist(), singles)
        assert bounds and naive and paired.interval
        covers = [
            low <= true <= high for (low, high), true in [(bounds, accuracy), (naive, accuracy), (paired.interval, 0)]
        ]
        hits += [*covers, paired.p <= 0.05]
    return Rates(*hits / trials)


def simulate_types(types: dict[str, tuple[int, int]], videos: int, trials: int) -> Rates:
    """`types` has each "category/type" with its questions and the videos that they fall into, which types share.

    The types range from hard to easy. A video has a difficulty for each model, and another for each type.
    """
    random = np.random.default_rng(0)
    kind = np.repeat(np.arange(len(types)), [size for size, _ in types.values()])
    video = np.concatenate([random.choice(random.permutation(videos)[:own], size) for size, own in types.values()])
    paths, clusters = [tuple([*types][k].split("/")) for k in kind], [str(v) for v in video]
    singles, accuracy = [str(i) for i in range(len(video))], np.linspace(0.3, 0.7, len(types))[kind]
    true, hits = mean(accuracy.tolist(), paths), np.zeros(4)
    for _ in range(trials):
        luck = random.uniform(-0.15, 0.15, (2, videos, len(types) + 1))
        a, b = (random.random((2, len(kind))) < accuracy + luck[:, video, kind] + luck[:, video, -1]).astype(float)
        b = np.where(random.random(len(kind)) < 0.5, a, b)
        paired = paired_test(a.tolist(), b.tolist(), clusters, paths)
        bounds, naive = interval(a.tolist(), clusters, paths), interval(a.tolist(), singles, paths)
        pairs = [(bounds, true), (naive, true), (paired.interval, 0)]
        hits += [*(low <= value <= high for (low, high), value in pairs), paired.p <= 0.05]
    return Rates(*hits / trials)


def test_error_rates_of_a_mean_over_types() -> None:
    rates = simulate_types(UNEVEN, 30, 400)
    assert 0.94 <= rates.covered <= 0.99 and 0.92 <= rates.difference_covered <= 0.98
    assert 0.025 <= rates.rejected <= 0.075
    assert rates.covered_ignoring_clusters < 0.92


def test_a_mean_over_types_counts_each_level_equally() -> None:
    paths = [("a", "x"), ("a", "x"), ("a", "x"), ("a", "y"), ("b", "x")]
    assert mean([1, 0, 0, 1, 0.2], paths) == pytest.approx(((1 / 3 + 1) / 2 + 0.2) / 2)
    assert paired_test([0] * 5, [1, 0, 0, 1, 0.2], "vvwwx", paths).difference == pytest.approx(13 / 30)


def test_a_type_of_one_question_widens_the_interval() -> None:
    values, clusters = [0, 1] * 200 + [1], [str(i) for i in range(401)]
    low, high = interval(values, clusters, [("many",)] * 400 + [("one",)])
    assert low < 0.25 and high > 0.75


def test_error_rates_on_clusters_like_the_real_ones() -> None:
    assert (sum(ALL), len(ALL)) == (957, 132)
    rates = simulate(ALL, 0.45, 0.15, 1000)
    assert 0.93 <= rates.covered <= 0.97
    assert 0.93 <= rates.difference_covered <= 0.97
    assert 0.03 <= rates.rejected <= 0.07
    assert rates.covered_ignoring_clusters < 0.85


def test_one_domain_errs_on_the_safe_side() -> None:
    rates = simulate(SIZES["surgery"], 0.45, 0.15, 600)
    assert 0.93 <= rates.covered <= 0.98
    assert 0.02 <= rates.rejected <= 0.07


@pytest.mark.parametrize(("df", "t"), [(1, 12.7062), (2, 4.3027), (5, 2.5706), (30, 2.0423), (1e6, 1.96)])
def test_t_quantile_matches_the_tables(df: float, t: float) -> None:
    assert t_quantile(df) == pytest.approx(t, abs=1e-4)


def test_independent_questions_give_wilsons_interval() -> None:
    bounds = interval([1] * 300 + [0] * 700, [str(i) for i in range(1000)])
    assert bounds == pytest.approx((0.2724, 0.3291), abs=2e-4)


@pytest.mark.parametrize("clusters", [[], ["v"], ["v", "v", "v"]])
def test_no_interval_from_fewer_than_two_clusters(clusters: list[str]) -> None:
    assert interval([1.0] * len(clusters), clusters) is None


def test_the_interval_keeps_a_width_at_the_extremes() -> None:
    clusters = [str(i % 10) for i in range(100)]
    assert interval([0] * 100, clusters) == pytest.approx((0, 0.0487), abs=1e-4)
    assert interval([1] * 100, clusters) == pytest.approx((0.9513, 1), abs=1e-4)


def test_videos_that_agree_by_luck_do_not_shrink_the_interval() -> None:
    bounds = interval([0, 1] * 20, [str(i // 4) for i in range(40)])
    assert bounds and bounds[0] < 0.35 and bounds[1] > 0.65


@pytest.mark.parametrize(("values", "clusters"), [([2, 0], "ab"), ([math.nan, 0], "ab"), ([1, 0], "abc")])
def test_rejects_bad_input(values: list[float], clusters: str) -> None:
    with pytest.raises(ValueError):
        interval(values, list(clusters))
    with pytest.raises(ValueError):
        paired_test(values, values, list(clusters))


@pytest.mark.parametrize(("scale", "tolerance"), [(1, 1e-12), (0.3, 0.01)])
def test_p_is_the_share_of_swaps_with_as_large_a_gap(scale: float, tolerance: float) -> None:
    totals = [3, -1, 2, 2, 1, -2, 4]
    signs = [total / abs(total) for total in totals for _ in range(abs(total))]
    clusters = [str(i) for i, total in enumerate(totals) for _ in range(abs(total))]
    a, b = [scale * (sign < 0) for sign in signs], [scale * (sign > 0) for sign in signs]
    gaps = [abs(np.dot(flips, totals)) for flips in itertools.product([-1, 1], repeat=len(totals))]
    paired = paired_test(a, b, clusters)
    assert paired.p == pytest.approx(np.mean([gap >= 9 for gap in gaps]), abs=tolerance)
    assert (paired.difference, paired.clusters) == (pytest.approx(scale * 9 / 15), 7)
    assert paired_test(b, a, clusters).p == paired_test(a[::-1], b[::-1], clusters[::-1]).p == paired.p


def test_the_seed_fixes_p() -> None:
    a, b = np.random.default_rng(1).random((2, 60)).tolist()
    first, again, other = (paired_test(a, b, [str(i // 3) for i in range(60)], seed=seed).p for seed in (1, 1, 2))
    assert first == again != other


def test_identical_runs_and_a_single_video() -> None:
    same = paired_test([0, 1] * 10, [0, 1] * 10, [str(i // 2) for i in range(20)])
    assert (same.difference, same.p) == (0, 1)
    assert same.interval and same.interval[0] < 0 < same.interval[1]
    assert paired_test([0] * 50, [1] * 50, ["v"] * 50) == (1, None, 1, 1)


def test_holm() -> None:
    assert holm([0.04, 0.01, 0.03, 0.6, 0.7]) == pytest.approx([0.12, 0.05, 0.12, 1, 1])
    assert holm([]) == []


if __name__ == "__main__":
    cases = [("all", ALL, 0.45, c) for c in (0, 0.15, 0.4)] + [("all", ALL, 0.9, 0.15)]
    cases += [(name, sizes, 0.45, 0.15) for name, sizes in SIZES.items()]
    cases += [("surgery", SIZES["surgery"], 0.9, 0.4), ("five videos", [20] * 5, 0.45, 0.15)]
    for name, sizes, accuracy, correlation in cases:
        rates = " | ".join(f"{rate:.1%}" for rate in simulate(sizes, accuracy, correlation, 4000))
        print(f"| {name} | {len(sizes)} | {accuracy:.0%} | {correlation} | {rates} |")
    many = {f"{n % 7}/{n}": (20 + 5 * n, 5 + 4 * n) for n in range(30)}
    for types, videos in ((UNEVEN, 30), (UNEVEN | {"e/e": (2, 2)}, 30), (many, 156)):
        rates = " | ".join(f"{rate:.1%}" for rate in simulate_types(types, videos, 2000))
        print(f"| {len(types)} | {min(size for size, _ in types.values())} | {videos} | {rates} |")
