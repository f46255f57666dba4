"""How a benchmark's judge is asked and read."""

import math
from dataclasses import replace

from msgspec import Struct

from egoqa.harness.core import limits
from egoqa.harness.core.chat import Decoding

JSON_SCALE = 0.0, 5.0  # of the score in a verdict in JSON


class Judging(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The [judge] table of a benchmark's file. The judge's prompt is the template `judge`."""

    scale: tuple[float, float] | None = None  # the lowest and highest mark; None asks for a verdict in JSON
    words: dict[str, float] | None = None  # the mark of each word or letter, for a judge that gives no number
    reading: str | None = None  # a regular expression that finds the mark
    clip: bool = False  # a mark beyond the scale counts as its nearest end, instead of as unreadable
    pass_mark: float | None = None  # the least mark that counts as correct
    frames: int = 0  # how many frames of the whole video the judge sees
    temperature: float | None = None
    max_tokens: int | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        low, high = self.ends
        if not -math.inf < low < high < math.inf:
            raise ValueError("scale must be the lowest mark and then a higher one, as in [1, 5]")
        if not self.scale and (needing := [name for name in ("words", "reading", "clip") if getattr(self, name)]):
            raise ValueError(f"{needing[0]} needs a scale, as in scale = [0, 1]")
        check_pattern("reading", self.reading)
        bounded = {f"words.{word}": (mark, low, high) for word, mark in (self.words or {}).items()} | {
            "pass_mark": (self.pass_mark, low, high),
            "frames": (self.frames, 0, limits.FRAMES_PER_QUESTION),
            "temperature": (self.temperature, 0, 2),
            "max_tokens": (self.max_tokens, 1, 2**31 - 1),
            "seed": (self.seed, 0, 2**31 - 1),
        }
        for name, (value, least, most) in bounded.items():
            if value is not None and not least <= value <= most:
                raise ValueError(f"{name} must be from {least:.10g} to {most:.10g}, not {value}")

    @property
    def ends(self) -> tuple[float, float]:
        """The lowest and the highest score of a verdict."""
        return self.scale or JSON_SCALE

    def decoding(self, own: Decoding) -> Decoding:
        """A model's `own` decoding, with as much of the benchmark's as suits it.

        A model that has no temperature of its own reasons first: it may refuse one, and a short limit would cut it off.
        """
        plain = own.temperature is not None
        return replace(
            own,
            temperature=self.temperature if plain and self.temperature is not None else own.temperature,
            max_tokens=self.max_tokens if plain and self.max_tokens and not own.thinking else own.max_tokens,
            seed=own.seed if self.seed is None else self.seed,
        )


def check_pattern(key: str, pattern: str | None) -> None:
    if pattern is not None:
        import regex

        try:
            regex.compile(pattern)
        except (regex.error, RecursionError) as error:
            raise ValueError(f"{key} is not a regular expression: {error}") from None
