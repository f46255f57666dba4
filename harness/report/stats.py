"""Error bars and paired tests for questions that come in clusters, one cluster per source video."""

import math
from collections.abc import Sequence
from typing import NamedTuple

CONFIDENCE = 0.95
FLIPS = 19_999


class Paired(NamedTuple):
    difference: float
    interval: tuple[float, float] | None
    p: float
    clusters: int


class _Spread(NamedTuple):
    mean: float
    variance: float  # of the mean
    t: float  # how many standard errors the interval reaches


def interval(values: Sequence[float], clusters: Sequence[str]) -> tuple[float, float] | None:
    """The 95% interval for the mean of values in [0, 1], or None with fewer than two clusters."""
    if not all(0 <= value <= 1 for value in values):
        raise ValueError("values must lie between 0 and 1")
    estimate = _estimate(_grouped(values, clusters))
    if estimate is None:
        return None
    mean, variance, t = estimate
    # Wilson's bounds, at the number of independent questions that would give the same variance.
    size = mean * (1 - mean) / variance if variance and 0 < mean < 1 else len(values)
    pull = t * t / size
    centre = (mean + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * mean * (1 - mean) + pull * pull / 4) / (1 + pull)
    return max(0.0, min(mean, centre - reach)), min(1.0, max(mean, centre + reach))


def paired_test(a: Sequence[float], b: Sequence[float], clusters: Sequence[str], *, seed: int = 0) -> Paired:
    """Compare two runs' values in [0, 1] on the same questions. The difference is b minus a; p is two-sided."""
    if not all(0 <= value <= 1 for value in (*a, *b)):
        raise ValueError("values must lie between 0 and 1")
    groups = _grouped([after - before for before, after in zip(a, b, strict=True)], clusters)
    if not groups:
        raise ValueError("there are no questions to compare")
    totals = [math.fsum(group) for group in groups]
    estimate = _estimate(groups)
    if estimate is None:
        return Paired(totals[0] / len(a), None, 1.0, 1)
    mean, variance, t = estimate
    # Runs that agree on every question seen may still differ on others: Wilson's bound for a count of zero.
    reach = t * math.sqrt(variance) if variance else t * t / (len(a) + t * t)
    return Paired(mean, (max(-1.0, mean - reach), min(1.0, mean + reach)), _sign_flip(totals, seed), len(groups))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction for several comparisons, in the order given."""
    adjusted = [1.0] * len(p_values)
    floor = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = max(floor, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, floor)
    return adjusted


def _grouped(values: Sequence[float], clusters: Sequence[str]) -> list[list[float]]:
    groups: dict[str, list[float]] = {}
    for value, cluster in zip(values, clusters, strict=True):
        groups.setdefault(cluster, []).append(value)
    return list(groups.values())


def _estimate(groups: list[list[float]]) -> _Spread | None:
    """The bias-reduced cluster-robust variance (CR2), with Bell and McCaffrey's degrees of freedom."""
    if len(groups) < 2:
        return None
    values = [value for group in groups for value in group]
    n = len(values)
    mean = math.fsum(values) / n
    clustered = math.fsum((math.fsum(g) - len(g) * mean) ** 2 / (1 - len(g) / n) for g in groups) / n**2
    independent = math.fsum((value - mean) ** 2 for value in values) / (n * (n - 1))
    # A few videos can agree by luck. That must not make the result surer than independent questions would.
    variance = max(clustered, independent) if min(values) < max(values) else 0.0
    shares = [len(group) / n for group in groups]
    weights = [share * share / (1 - share) for share in shares]
    spread = math.fsum(s * s for s in shares) + math.fsum(weights) ** 2 - math.fsum(w * w for w in weights)
    return _Spread(mean, variance, t_quantile(max(1.0, 1 / spread)))


def t_quantile(df: float) -> float:
    """The two-sided 95% point of Student's t, for any df of at least 1. Importing scipy would take longer than `score`.

    With t = sqrt(df) tan(angle) the density is proportional to cos(angle) ** (df - 1), which is smooth and falling:
    Simpson's rule integrates it, and Newton's method climbs to the root from below.
    """
    target = CONFIDENCE * math.sqrt(math.pi) / 2 * math.exp(math.lgamma(df / 2) - math.lgamma((df + 1) / 2))
    weights = [1, *[4, 2] * 31, 4, 1]
    angle = 0.0
    for _ in range(10):
        step = angle / (len(weights) - 1)
        area = step / 3 * sum(weight * math.cos(i * step) ** (df - 1) for i, weight in enumerate(weights))
        angle += (target - area) / math.cos(angle) ** (df - 1)
    return math.sqrt(df) * math.tan(angle)


def _sign_flip(totals: list[float], seed: int) -> float:
    """How often swapping the two runs within whole clusters gives a gap at least as large as the one seen."""
    import numpy as np

    observed = abs(math.fsum(totals)) - 1e-9
    sizes = sorted(abs(total) for total in totals if total)  # sorted, so that the questions' order changes nothing
    if observed <= 0:
        return 1.0
    if all(size.is_integer() for size in sizes):
        # Right-or-wrong scores have few possible sums, so every swap can be counted.
        chances = np.zeros(int(sum(sizes)) + 1)
        chances[0] = 1.0
        for step in map(int, sizes):
            chances[step:] += chances[:-step]
            chances /= 2
        gaps = np.abs(2 * np.arange(len(chances)) - sum(sizes))
        return min(1.0, float(chances[gaps >= observed].sum()))
    random = np.random.default_rng(seed)
    sums = np.zeros(FLIPS)
    for size in sizes:
        sums += np.where(random.integers(2, size=FLIPS, dtype=np.bool_), size, -size)
    return (1 + int((np.abs(sums) >= observed).sum())) / (1 + FLIPS)
