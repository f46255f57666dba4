"""A run's settings: those that every run has, and where Reflective Dialogue and the providers declare theirs."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from egoqa.harness.core import limits
from egoqa.harness.core.options import Include, Need, Options, option

_common = partial(option, heading="Common options")
_frames = partial(option, heading="Frames")
_examples = partial(option, heading="Examples and dialogues", needs=Need.EXAMPLES)
_prompts = partial(option, heading="Prompts and replies")
_scoring = partial(option, heading="Scoring")
_hosted = partial(option, heading="Hosted models", recorded=False)
_cache = partial(option, heading="The cache")
_PATH: dict[str, Any] = {"metavar": "DIR", "recorded": False}


class Settings(Options):
    """What the user gave, over any defaults that have been laid under it."""

    defaulted: frozenset[str] = frozenset()  # the names whose values are from `with_defaults`
    function: Callable[..., Any] | None = None  # the model, where it was passed as an object

    task: str = option(str, "The benchmark.", "")
    model: str = _common(
        str, "Such as hf/Qwen/Qwen3-VL-4B-Instruct or openai/gpt-6-luna, or your own as module:function.", "",
        metavar="PROVIDER/NAME", of_model=True,
    )  # fmt: skip
    data: str | None = _common(str, "The dataset's folder or questions file. Optional if egoqa can fetch it.", **_PATH)
    support_data: str | None = _examples(str, "The labelled examples, if not in --data.", needs=Need.NOTHING, **_PATH)
    out: str | None = _common(str, "The run's folder.", usual="a name under runs/", metavar="RUN", recorded=False)
    cache: str | None = _cache(str, "The cache's folder.", usual="$EGOQA_CACHE, else your user cache folder", **_PATH)

    split: str | None = _common(str, "The split to use.", by_task=True)
    domain: tuple[str, ...] = _common(str, "Only this domain.", many=True)
    type: tuple[str, ...] = _common(str, "Only this question type.", many=True)
    limit: int | None = _common(int, "Only the first N questions.")
    clean: bool = _scoring(bool, "Use the task's corrected questions, such as QaEgo4Dv2.", False)

    method: str = _common(
        str, "zero-shot, icl (solved examples), rd (Reflective Dialogue), verify, pairwise, locate, similar, route, "
        "or your own as module:object.", "zero-shot", metavar="NAME",
    )  # fmt: skip
    method_option: tuple[str, ...] = _common(str, "A method's own option.", many=True, metavar="NAME=VALUE", short="-M")
    protocol: str = _common(
        str, "Use egoqa's prompts and settings, or follow the task's paper.", "default", choices=("default", "paper")
    )
    prompts: str | None = _prompts(str, "Your own prompt templates, as TOML or JSON.", metavar="FILE", recorded=False)
    classify: str = _examples(
        str, "How to find a question's type. auto: use the dataset's label, then keyword rules, then ask the model. "
        "untyped: use the label, then ask the model. model: always ask the model.", "auto",
        choices=("auto", "untyped", "model"), needs=Need.NOTHING,
    )  # fmt: skip
    support_size: int | None = _examples(int, "Most examples per domain and question type.", usual="all", by_task=True)
    shuffle_support: bool = _examples(
        bool, "Show the examples in a random order, which follows --seed.", False,
        needs=Need.EXAMPLES | Need.OWN_DIALOGUES,
    )  # fmt: skip
    dialogues: str | None = _examples(
        str, "Reuse the dialogues of this --method rd run.", metavar="RUN", recorded=False, needs=Need.DIALOGUES
    )
    _of_rd = Include("egoqa.harness.methods.reflective", "DialogueOptions")
    icl_timestamps: str | None = _examples(
        str, "Whether solved examples get timestamps as questions do.", usual="yes", choices=("yes", "no")
    )
    follow_up_tokens: int | None = _prompts(
        int, "If a reply names no option, ask the model again for one letter, in at most N tokens; 0 does not ask.",
        usual="0", least=0, needs=Need.CHOICES,
    )  # fmt: skip
    answer_by: str = _prompts(
        str, "Take the answer from the reply's text, or from the letters' probabilities.", "text",
        choices=("text", "logprobs"), needs=Need.CHOICES,
    )  # fmt: skip
    shuffles: int | None = _prompts(
        int, "Ask each question N times with its options shuffled, and average; 0 keeps the dataset's order.",
        usual="0", by_task=True, least=0, most=100, needs=Need.CHOICES,
    )  # fmt: skip
    vote: int | None = _prompts(
        int, "Ask N times, rotating the options; the majority wins.", least=2, most=limits.OPTIONS, needs=Need.CHOICES
    )
    judge: tuple[str, ...] = _common(
        str, "A model that grades open answers; add @URL for its server.", many=True, metavar="PROVIDER/NAME",
        recorded=False, needs=Need.OPEN_ANSWERS,
    )  # fmt: skip
    reader: str | None = _scoring(
        str, "A model that says which option an unclear reply chose; add @URL for its server.",
        metavar="PROVIDER/NAME", recorded=False, needs=Need.CHOICES,
    )  # fmt: skip
    option_numbers: str | None = _scoring(
        str, "How to read predictions that are numbers: as options counted from 0 or 1, or as an option's text.",
        choices=("from-0", "from-1", "text"), recorded=False,
    )  # fmt: skip
    update_answers: bool = _scoring(
        bool, "Replace a saved run's reference answers by those of --data. The run will say so.", False, recorded=False
    )
    skip_damaged: bool = _frames(
        bool, "Go on without questions whose media cannot be read. They count as errors.", False, recorded=False
    )

    timestamps: str = _frames(
        str, "Which questions get each frame's time in their prompt. temporal: the types that ask about time.",
        "temporal", by_task=True, choices=("temporal", "all", "none"),
    )  # fmt: skip
    video: str = _frames(
        str, "Show the whole video, only the interval with the answer (oracle), all but that, or nothing.", "full",
        choices=("full", "oracle", "without-oracle", "none"),
    )  # fmt: skip
    max_frames: int | None = _common(
        int, "Frames per question. Video-LLaVA's default is 8.", usual="all images, or 32 of a video", by_task=True,
        most=limits.FRAMES_PER_QUESTION,
    )  # fmt: skip
    fps: float | None = _frames(
        float, "Take X frames a second, up to --max-frames.", least=0.001, most=1000, needs=Need.FRAMES
    )
    frames_by: str = _frames(
        str, "How to choose a question's frames: evenly, by their likeness to the question, or around the times that "
        "it names.", "even", choices=("even", "question", "time"), needs=Need.FRAMES,
    )  # fmt: skip
    frames_model: str | None = _frames(
        str, "The embedding model of --frames-by question.", usual="embed/google/siglip-base-patch16-224",
        metavar="PROVIDER/NAME", needs=Need.FRAMES_BY_QUESTION,
    )  # fmt: skip
    support_frames: int | None = _examples(
        int, "Frames per example; 0 keeps all.", usual="the model's: all if local, 5 if hosted", least=0,
        most=limits.FRAMES_PER_QUESTION,
    )  # fmt: skip
    max_pixels: int | None = _frames(
        int, "Most pixels per frame; 0 for no cap. A video with a --resolution has no cap by default.", least=0,
        usual="the model's: 128000 if local; if hosted, 112896 for a video and no cap for images",
    )  # fmt: skip
    pixel_grid: int | None = _frames(int, "Round an image's sides to multiples of N pixels; 0 does not.", least=0)
    min_pixels: int | None = _frames(int, "With --pixel-grid, scale smaller images up to this many pixels.")
    resolution: int | None = _frames(
        int, "Stretch a video's frames to N pixels square; 0 keeps their shape. Video-LLaVA's default is 224.",
        usual="0", by_task=True, least=0, most=4096,
    )  # fmt: skip
    video_input: str | None = _frames(
        str, "Give a local model a video as images, or through its own video input.", choices=("images", "native"),
        usual="the model's", needs=Need.PROVIDER, of_model=True,
    )  # fmt: skip

    seed: int = _prompts(int, "Seed for the model and for every random choice.", 0, least=0, most=2**31 - 1)
    max_tokens: int | None = _prompts(int, "Most tokens in a reply, with thinking.", usual="the model's", of_model=True)
    temperature: float | None = _prompts(
        float, "Sampling temperature.", usual="the model's", least=0, most=2, needs=Need.TEMPERATURE, of_model=True
    )
    thinking: str | None = _prompts(
        str, "How much the model reasons before it answers. `egoqa models NAME` shows a hosted model's defaults.",
        usual="the model's", choices=("none", "minimal", "low", "medium", "high"), needs=Need.PROVIDER, of_model=True,
    )  # fmt: skip
    media_resolution: str | None = _hosted(
        str, "How much detail a hosted model takes from each frame.", choices=("low", "medium", "high"),
        needs=Need.PROVIDER, of_model=True, recorded=True,
    )  # fmt: skip

    base_url: str | None = _hosted(
        str, "The address of your own server, or of a proxy.", metavar="URL", needs=Need.PROVIDER, personal=True
    )
    api_key_env: tuple[str, ...] = _hosted(
        str, "The environment variable with the key of --base-url. For another model's server, write MODEL=VARIABLE.",
        many=True, metavar="VARIABLE", personal=True,
    )  # fmt: skip
    revision: str | None = _cache(
        str, "A Hugging Face revision; for a server or a function, your own label for its weights.", of_model=True
    )
    adapter: str | None = option(
        str, "A LoRA adapter for a local model.", heading="Local models", needs=Need.PROVIDER, of_model=True, **_PATH
    )
    _of_local_models = Include("egoqa.harness.models.vllm.spec", "VllmSpec")
    _of_hosted_models = Include("egoqa.harness.models.hosted.spec", "HostedSpec")

    offline: bool = _cache(bool, "Use only cached replies and data; stop if any is missing.", False, recorded=False)
    budget: float | None = _common(
        float, "Stop before new calls cost more than this.", least=0, metavar="USD", recorded=False, personal=True
    )
    yes: bool = _common(
        bool, "Do not ask before a large download, or a cost that is over $5 or unknown.", False, short="-y",
        recorded=False, personal=True,
    )  # fmt: skip
    prices: str | None = _hosted(str, "Your own prices for models, as TOML or JSON.", metavar="FILE", personal=True)

    if not TYPE_CHECKING:  # so that egoqa's own code reads an included option through the class that declares it

        def __getattr__(self, name: str) -> Any:
            if name not in self.declared():
                raise AttributeError(f"there is no setting {name!r}")
            return self.declared()[name].default

    @property
    def graders(self) -> tuple[str, ...]:
        """The judges and the reader."""
        return (*self.judge, self.reader) if self.reader else self.judge

    @property
    def frame_chooser(self) -> str | None:
        """--frames-by, or None where the frames are evenly spaced or there are none."""
        return None if self.frames_by == "even" or self.video == "none" else self.frames_by

    @property
    def given(self) -> dict[str, Any]:
        """The values that no default may replace."""
        own = (name for name in self.declared() if name not in self.defaulted)
        return {name: vars(self)[name] for name in own if vars(self).get(name) is not None}

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """These replace earlier defaults, but nothing that was given."""
        given = self.given
        laid = {name: value for name, value in defaults.items() if name not in given}
        return super().replace(**laid, defaulted=self.defaulted.union(laid))

    def replace(self, **changes: Any) -> Self:
        if unknown := changes.keys() - self.declared().keys():
            raise TypeError(f"there is no setting {min(unknown)!r}")
        return super().replace(**changes, defaulted=self.defaulted.difference(changes))

    def recorded(self) -> dict[str, Any]:
        return super().recorded() | {"task": task_name(self.task)}

    def without(self, names: Collection[str]) -> Self:
        """As if these had never been set."""
        return type(self)(**{name: value for name, value in vars(self).items() if name not in names})


def is_function(model: str) -> bool:
    """Whether the model is written `module:function`. Every other model's name has a slash."""
    return bool(re.fullmatch(r"[\w.-]+:(?!\d)[\w.<>]+", model))


def is_benchmark_file(task: str) -> bool:
    return task.lower().endswith(".toml")


def task_name(task: str) -> str:
    """As runs and tables give it. A benchmark's file is known by its name alone, without its folder."""
    return os.path.basename(task) if is_benchmark_file(task) else task


def changed_settings(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are not at their default. Names and digests use only these, so that a new setting changes none."""
    usual = Settings().recorded()
    return {name: value for name, value in recorded.items() if value != usual[name]}
