"""A run's settings. One table serves the command line, suite files and the Python API."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, Self

from egoqa.errors import EgoqaError
from egoqa.harness.core import limits


def option(
    kind: type,
    help: str,
    default: Any = None,
    *,
    choices: tuple[str, ...] = (),
    least: float = 1,
    most: float = math.inf,
    many: bool = False,
    metavar: str | None = None,
    short: str | None = None,
    recorded: bool = True,
) -> Any:
    """A dataclass field with its type, help and limits. One that is not `recorded` must not change any prompt."""
    about = {"kind": kind, "help": help, "choices": choices, "range": (least, most), "many": many, "metavar": metavar}
    return field(default=() if many else default, metadata=about | {"short": short, "recorded": recorded})


def _path(help: str, metavar: str = "DIR") -> Any:
    return option(str, help, metavar=metavar, recorded=False)


class Options:
    """Base of dataclasses made of `option` fields."""

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Check names, types and ranges. A name may have dashes, and None means the default."""
        known = {f.name: f for f in fields(cls)}  # type: ignore[arg-type]
        given = {name.replace("-", "_"): value for name, value in values.items() if value is not None}
        if unknown := sorted(given.keys() - known.keys()):
            raise EgoqaError(f"unknown setting {unknown[0]!r}; choose from {', '.join(known)}")
        return cls(**{name: _checked(known[name], value) for name, value in given.items()})


@dataclass(frozen=True)
class Settings(Options):
    task: str = option(str, "The benchmark.", "")
    model: str = option(
        str, "The model, as in hf/Qwen/Qwen3-VL-4B-Instruct or openai/gpt-6-luna.", "", metavar="PROVIDER/NAME"
    )
    data: str | None = _path("The dataset's folder or questions file.")
    support_data: str | None = _path("The support set, if it is kept elsewhere.")
    out: str | None = _path("The run folder.  [default: a name under runs/]", "RUN")
    cache: str | None = _path("The cache.  [default: $EGOQA_CACHE, else your user cache folder]")

    split: str | None = option(str, "The split to answer.  [default: test]")
    domain: tuple[str, ...] = option(str, "Only this domain.", many=True)
    type: tuple[str, ...] = option(str, "Only this question type.", many=True)
    limit: int | None = option(int, "Only the first N of the chosen questions.")
    clean: bool = option(bool, "Use the task's cleaned questions, if it has a cleaned form.", False)

    method: str = option(
        str, "zero-shot, icl, rd, verify, pairwise, locate, similar, route, or your own as module:object.", "zero-shot",
        metavar="NAME",
    )  # fmt: skip
    method_option: tuple[str, ...] = option(
        str, "Set one of the method's own options.", many=True, metavar="NAME=VALUE", short="-M"
    )
    protocol: str = option(
        str, "Use egoqa's own prompts and limits, or those that the task's paper used.", "default",
        choices=("default", "paper"),
    )  # fmt: skip
    prompts: str | None = _path("A TOML or JSON file of templates to replace.", "FILE")
    classify: str = option(
        str, "How to find a question's type. auto: use the dataset's label, then keyword rules, then ask the model. "
        "untyped: use the label, then ask the model. model: always ask the model.", "auto",
        choices=("auto", "untyped", "model"),
    )  # fmt: skip
    support_size: int | None = option(int, "At most N support examples per group, drawn by seed.")
    shuffle_support: bool = option(bool, "Put each group's support examples in an order drawn by seed.", False)
    dialogues: str | None = _path("Use this run's dialogues instead of building them.", "RUN")
    dialogue_tokens: int | None = option(int, "Cut each dialogue to about N tokens.")
    dialogue_keep: str = option(
        str, "What a cut dialogue keeps: whole exchanges (mistakes first), or only their text.", "exchanges",
        choices=("exchanges", "reflections"),
    )  # fmt: skip
    dialogue_answer_tokens: int | None = option(
        int, "Output limit of an answer while a dialogue is built.  [default: --max-tokens]"
    )
    reflection_tokens: int | None = option(int, "Output limit of a reflection.  [default: --max-tokens]")
    dialogue_temperature: float | None = option(
        float, "Temperature while a dialogue is built.  [default: --temperature]", least=0, most=2
    )
    dialogue_frames: int | None = option(
        int, "Frames per example while a dialogue is built; 0 keeps all.  [default: --support-frames]", least=0,
        most=limits.FRAMES_PER_QUESTION,
    )  # fmt: skip
    icl_timestamps: str | None = option(
        str, "Whether solved examples get timestamps as questions do.  [default: yes]", choices=("yes", "no")
    )
    follow_up_tokens: int | None = option(
        int, "If a reply gives no answer, ask the model for one letter, with this output limit; 0 does not ask.",
        least=0,
    )  # fmt: skip
    answer_by: str = option(
        str,
        "Take the answer from the reply's text, or from the letters' probabilities.",
        "text",
        choices=("text", "logprobs"),
    )
    shuffles: int | None = option(int, "Score N seeded option orders.  [default: the task's]", least=0, most=100)
    vote: int | None = option(int, "Take the majority over N rotations of the options.", least=2, most=limits.OPTIONS)
    judge: tuple[str, ...] = option(
        str, "A model that grades open answers; add @URL for its server.", many=True, metavar="PROVIDER/NAME",
        recorded=False,
    )  # fmt: skip
    reader: str | None = option(
        str, "A model that says which option an unclear reply chose; add @URL for its server.",
        metavar="PROVIDER/NAME", recorded=False,
    )  # fmt: skip
    option_numbers: str | None = option(
        str, "How to read predictions that are numbers: as options counted from 0 or 1, or as an option's text.",
        choices=("from-0", "from-1", "text"), recorded=False,
    )  # fmt: skip
    update_answers: bool = option(
        bool, "Replace a saved run's reference answers by those of --data. The run will say so.", False, recorded=False
    )
    skip_damaged: bool = option(
        bool, "Go on without questions whose media cannot be read. They count as errors.", False, recorded=False
    )

    timestamps: str = option(
        str, "Which questions show each frame's time.", "temporal", choices=("temporal", "all", "none")
    )
    video: str = option(
        str,
        "Show the whole video, only the interval with the answer (oracle), all but that, or nothing.",
        "full",
        choices=("full", "oracle", "without-oracle", "none"),
    )
    max_frames: int | None = option(
        int, "Frames per question.  [default: all; 32 of a video]", most=limits.FRAMES_PER_QUESTION
    )
    fps: float | None = option(float, "Take X frames a second, up to --max-frames.", least=0.001, most=1000)
    frames_by: str = option(
        str, "How to choose a question's frames: evenly, by their likeness to the question, or around the times that "
        "it names.", "even", choices=("even", "question", "time"),
    )  # fmt: skip
    frames_model: str | None = option(
        str, "The embedding model of --frames-by question.  [default: embed/google/siglip-base-patch16-224]",
        metavar="PROVIDER/NAME",
    )  # fmt: skip
    support_frames: int | None = option(
        int, "Frames per support example; 0 keeps all.  [default: all if local, 5 if hosted]", least=0,
        most=limits.FRAMES_PER_QUESTION,
    )  # fmt: skip
    max_pixels: int | None = option(
        int, "Most pixels per frame; 0 for no cap.  [default: 128000 if local; else 112896 for a video]", least=0
    )
    pixel_grid: int | None = option(int, "Round an image's sides to multiples of N pixels; 0 does not.", least=0)
    min_pixels: int | None = option(int, "With --pixel-grid, scale smaller images up to this many pixels.")
    resolution: int | None = option(
        int, "Stretch a video's frames to N pixels square; 0 keeps their shape.  [default: 0; 336 for QaEgo4D]",
        least=0, most=4096,
    )  # fmt: skip
    video_input: str | None = option(
        str, "Give a local model a video as images, or through its own video input.", choices=("images", "native")
    )

    seed: int = option(int, "Seed for the model, option orders and support samples.", 0, least=0, most=2**31 - 1)
    max_tokens: int | None = option(int, "Output limit, thinking included.  [default: the model's]")
    temperature: float | None = option(float, "Sampling temperature.  [default: the model's]", least=0, most=2)
    thinking: str | None = option(str, "Thinking level.", choices=("none", "minimal", "low", "medium", "high"))
    media_resolution: str | None = option(
        str, "How much detail a hosted model takes from each frame.", choices=("low", "medium", "high")
    )

    base_url: str | None = option(str, "The server of a hosted model.", metavar="URL", recorded=False)
    api_key_env: tuple[str, ...] = option(
        str, "The environment variable with the key of --base-url. For another model's server, write MODEL=VARIABLE.",
        many=True, metavar="VARIABLE", recorded=False,
    )  # fmt: skip
    revision: str | None = option(str, "A hub revision, or your name for the weights that a server holds.")
    adapter: str | None = _path("A LoRA adapter for a local model.")
    dtype: str | None = option(
        str, "A local model's number format.  [default: bfloat16 on a GPU]", choices=("float32", "bfloat16", "float16")
    )
    device: str | None = option(str, "cuda, cuda:N, mps or cpu.  [default: the best there is]", recorded=False)
    reuse: bool = option(bool, "Compute a local model's shared prefix once.", True, recorded=False)
    batch_size: int | None = option(int, "Most questions that a local model answers at once.", recorded=False)
    workers: int = option(int, "Run N copies of a local model side by side, with Ray.", 1, recorded=False)
    ray_address: str | None = option(str, "An existing Ray cluster.", metavar="ADDRESS", recorded=False)
    concurrency: int = option(int, "How many calls to a hosted model run at once.", 8, most=1024, recorded=False)
    rpm: float | None = option(float, "Most hosted requests a minute.", least=0.01, recorded=False)
    timeout: float = option(float, "Seconds to wait for a hosted call.", 300.0, least=0.01, recorded=False)
    batch: bool = option(bool, "Send the answers as a batch job, at half price.", False, recorded=False)
    flex: bool = option(
        bool, "Use Gemini's or OpenAI's flex tier: half price, and minutes a call.", False, recorded=False
    )
    context_cache: bool = option(
        bool, "Keep shared prefixes in the service's cache, where that pays.", True, recorded=False
    )

    offline: bool = option(bool, "Use only cached replies, and stop if one is missing.", False, recorded=False)
    budget: float | None = option(
        float, "Stop before new calls cost more than this.", least=0, metavar="USD", recorded=False
    )
    yes: bool = option(bool, "Agree to spend over $5, or an unknown amount.", False, short="-y", recorded=False)
    prices: str | None = _path("A TOML or JSON file of prices to override.", "FILE")

    @property
    def graders(self) -> tuple[str, ...]:
        """The judges and the reader."""
        return (*self.judge, self.reader) if self.reader else self.judge

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        return replace(self, **{name: value for name, value in defaults.items() if getattr(self, name) is None})

    def recorded(self) -> dict[str, Any]:
        values = {f.name: getattr(self, f.name) for f in fields(self) if f.metadata["recorded"]}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def changed_settings(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are not at their default. Names and digests use only these, so that a new setting changes none."""
    usual = Settings().recorded()
    return {name: value for name, value in recorded.items() if value != usual[name]}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def assignment(name: str, value: object) -> str:
    """NAME=VALUE, with the value as JSON. Text that could not be mistaken for JSON goes without quotes."""
    if isinstance(value, str | os.PathLike):
        try:
            json.loads(value := os.fspath(value))
        except ValueError:
            return f"{name}={value}"
    try:
        return f"{name}={json.dumps(value, ensure_ascii=False)}"
    except TypeError:
        raise EgoqaError(f"the option {name} must be text, a number, true, false, a list or a table") from None


def _checked(about: Field[Any], value: Any) -> Any:
    if about.metadata["metavar"] == "NAME=VALUE" and isinstance(value, Mapping):
        value = [assignment(name, item) for name, item in value.items()]
    if about.metadata["many"]:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(dict.fromkeys(_single(about, item) for item in items))
    return _single(about, value)


def _single(about: Field[Any], value: Any) -> Any:
    kind, choices, (least, most) = (about.metadata[name] for name in ("kind", "choices", "range"))
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind:
        expected = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}[kind]
        raise EgoqaError(f"{flag(about.name)} must be {expected}, not {value!r}")
    if choices and value not in choices:
        raise EgoqaError(f"{flag(about.name)} must be one of {', '.join(choices)}, not {value!r}")
    if kind in (int, float) and not (least <= value <= most and math.isfinite(value)):
        bounds = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise EgoqaError(f"{flag(about.name)} must be {bounds}, not {value}")
    return value
