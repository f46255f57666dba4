"""Rules that answer from the options alone. What they get right, a model can get right without the video."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from egoqa.harness.core.sample import Sample

_NUMBER = re.compile(r"\d+(?:\.\d+)?")


class Rule(NamedTuple):
    about: str
    features: Callable[[Sequence[str]], Sequence[Hashable]]  # one for each option


def _texts(options: Sequence[str]) -> list[str]:
    return [text.strip().casefold() for text in options]


def _size_ranks(options: Sequence[str]) -> list[int]:
    numbers = [float(found[0]) for text in options if (found := _NUMBER.match(text))]
    return _ranks(numbers if len(numbers) == len(options) else [len(text) for text in options])


def _overlap_ranks(options: Sequence[str]) -> list[int]:
    words = [set(text.split()) for text in _texts(options)]
    return _ranks([sum(len(own & other) for other in words) - len(own) for own in words])


def _ranks(values: Sequence[float]) -> list[int]:
    return [sum(other < value for other in values) for value in values]


RULES = {
    "text": Rule("the option's text", _texts),
    "size": Rule("its rank by value, or else by length", _size_ranks),
    "overlap": Rule("its rank by words shared with the other options", _overlap_ranks),
    "position": Rule("its letter", lambda options: range(len(options))),
}


class Learnt:
    """How often each feature was offered, and how often it was right, in the examples of each domain and type."""

    def __init__(self, rule: Rule, examples: Iterable[Sample]) -> None:
        self._rule = rule
        self._offered: Counter[Hashable] = Counter()
        self._right: Counter[Hashable] = Counter()
        self._copies: defaultdict[Hashable, list[Sample]] = defaultdict(list)
        for example in examples:
            self._copies[_identity(example)].append(example)
            features = self._features(example)
            self._offered.update(features)
            self._right[features[example.letters.index(example.answer)]] += 1

    def picks(self, sample: Sample) -> str:
        """The letters of the options with the best record. Examples that are this question itself do not count."""
        features = self._features(sample)
        offered, right = ({feature: counts[feature] for feature in features} for counts in (self._offered, self._right))
        for copy in self._copies.get(_identity(sample), ()):
            for letter, feature in zip(copy.letters, self._features(copy), strict=True):
                if feature in offered:
                    offered[feature] -= 1
                    right[feature] -= letter == copy.answer
        # Each feature starts with one imagined showing at chance, so an unseen one beats one that was always wrong.
        records = [(right[feature] * len(features) + 1) / (offered[feature] + 1) for feature in features]
        best = max(records)
        return "".join(letter for letter, record in zip(sample.letters, records, strict=True) if record == best)

    def _features(self, sample: Sample) -> list[Hashable]:
        return [(sample.domain, sample.type, feature) for feature in self._rule.features(sample.options)]


def credit(picks: str, answer: str | None) -> float:
    """The chance of being right by guessing among the picks."""
    return 1 / len(picks) if answer and answer in picks else 0.0


def _identity(sample: Sample) -> Hashable:
    return sample.gist, sample.footage or sample.video, frozenset(_texts(sample.options))
