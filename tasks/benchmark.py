"""The task that a benchmark's TOML file defines."""

import sys
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from egoqa.cache.keys import Json
from egoqa.errors import BadCell, EgoqaError, NoSplit
from egoqa.harness.core.chat import Span
from egoqa.harness.core.files import folder_of, read_table, user_path
from egoqa.harness.core.rules import Rules
from egoqa.harness.core.sample import Clip, Sample
from egoqa.harness.core.settings import is_benchmark_file
from egoqa.harness.core.task import Protocol, Source, Task
from egoqa.harness.data.cells import folded, one_or_more
from egoqa.harness.prompting.templates import DEFAULTS, layered
from egoqa.tasks import SHIPPED
from egoqa.tasks.definition import Definition, as_recorded, asking, paper_rules, parse_definition
from egoqa.tasks.table.clips import Clips
from egoqa.tasks.table.columns import read_questions
from egoqa.tasks.table.layout import TableLayout, find_tables, matches, refuse_unread_options, roles_of
from egoqa.tasks.table.rows import Kind, has_options, read_samples

OPEN_TEMPLATES = {
    "reply_format": DEFAULTS["open_reply_format"],
    "answer": DEFAULTS["open_answer"],
    "feedback_wrong": 'You answered "{given}", and the reference answer is "{right}". In two or three sentences, say '
    "which visual evidence supports the reference and, if your answer means something else, what misled you.",
    "feedback_none": 'Your reply gave no answer. The reference answer is "{right}". Say which visual evidence '
    "supports it.",
}
_TEMPLATES: dict[str | None, dict[str, str]] = {
    "open": OPEN_TEMPLATES,
    "mixed": {"question": "{question}\n{options}\n{reply_format}"},
}


class Found(NamedTuple):
    """A split's files, how to read them, and where their clips are."""

    paths: list[Path]
    layout: TableLayout
    clips: Clips


class Benchmark(Task):
    """A task from a TOML file, which is looked for beside your module. Subclass it for what a file cannot say.

    class Kitchen(Benchmark, file="kitchen.toml"):
        def is_correct(self, prediction, sample, usual):
            return 1.0 if usual else 0.5 * (sample.answer in prediction)
    """

    layout: ClassVar[Definition] = Definition()
    path: ClassVar[Path | None] = None  # None where the definition is from a saved run

    def __init_subclass__(cls, file: str | Path | None = None) -> None:
        if file:
            path = Path(sys.modules[cls.__module__].__file__ or "").resolve().parent / file
            for name, value in _attributes(read_table(path), path, path).items():
                if name not in vars(cls):  # what the class sets itself comes before the file
                    setattr(cls, name, value)

    def load(self, source: Source, split: str) -> list[Sample]:
        found = self.find(source, split)
        samples = self.samples(found, source, split)
        if self.path and is_benchmark_file(source.data.name) and source.data.resolve() != self.path.resolve():
            source.remarks.append(f"--data {source.data.name} only says how to read the rows, not how to ask or score.")
        # A mistyped name would put its questions into a category of their own, and so change a mean over categories.
        left_out = {s.type: s for s in samples if self.categories and not s.category and s.type not in self.categories}
        source.problems += [
            f"{s.origin}: question {s.id}: its type {s.type!r} is not under [categories] in {self.layout.file}"
            for s in left_out.values()
        ]
        if (size := self.layout.sizes.get(split, len(samples))) != len(samples) and not source.problems:
            files = found.paths[0].name if len(found.paths) == 1 else f"The {len(found.paths)} files"
            source.remarks.append(
                f"{files} give{'s' * (len(found.paths) == 1)} {len(samples):,} questions and the published split has "
                f"{size:,}, so the score cannot be set beside published ones."
            )
        return samples

    def samples(self, found: Found, source: Source, split: str) -> list[Sample]:
        """Override this to mend or add to what the rows give."""
        table, layout, unread = read_questions(found.paths, found.layout)
        name, roles = Path(table.name).name, roles_of(table, layout)
        if found.layout.columns.options is None and not has_options(table, layout) and self.layout.kind != "open":
            places = unread if self.definition is None else [*unread, *roles["question"]]
            refuse_unread_options(table, roles, places, layout.file)
        kind: Kind = "mixed" if self.mixed else "open" if self.open_ended else "choice"
        samples = read_samples(table, layout, found.clips, source, kind)
        if not (self.path and self.path.parent == SHIPPED):
            if layout.columns.answer and not roles["answer"]:
                source.remarks.append(f"{name} has no column {one_or_more(layout.columns.answer)[0]} of answers.")
            source.remarks += [f"These columns of {name} are not used: {', '.join(unread)}."] if unread else []
            if layout.frames and not any(sample.frames for sample in samples):
                source.remarks.append(f"`frames` in {layout.file} is not used, as no clip of {name} is a folder.")
        return samples

    def find(self, source: Source, split: str) -> Found:
        elsewhere = source.support if split == self.support_split else None
        place = elsewhere or source.data
        homes, layout = self.layout_at(place, source.data)
        try:
            paths = find_tables(layout, place, split, is_support=bool(elsewhere))
        except NoSplit as error:
            raise NoSplit(f"{error}. {self.layout.how_to_obtain}".removesuffix(". ")) from None
        if not layout.clips:
            return Found(paths, layout, Clips([folder_of(place), *map(folder_of, paths), *homes]))
        names = [str(user_path(str(name).replace("{split}", split))) for name in one_or_more(layout.clips)]
        folders = [home / each for home in homes for name in names for each in matches(home, name) or [name]]
        return Found(paths, layout, Clips(folders))

    def layout_at(self, *places: Path) -> tuple[list[Path], TableLayout]:
        """How the data at these places is laid out, and the folders from which the layout's `clips` count."""
        for place in places:  # a saved run lacks the file's absolute paths, so it is given the file itself
            if is_benchmark_file(place.name) and place != self.path:
                return [place.parent], parse_definition(read_table(place), place)
        return [*map(folder_of, places)], self.layout

    def has_options(self, source: Source, split: str) -> bool | None:
        """By the first split that can be read. None if there is none, in which case `load` says what is wrong."""
        for name in dict.fromkeys((split, *self.splits)):
            with suppress(EgoqaError):
                paths, layout, _ = self.find(source, name)
                return has_options(*read_questions(paths, layout)[:2])
        return None

    def of_its_kind(self, source: Source, split: str) -> "Benchmark":
        """Where the file does not state its `kind`, the rows do."""
        unstated = self.definition is not None and not self.layout.kind
        return self.as_open() if unstated and self.has_options(source, split) is False else self

    def as_open(self) -> "Benchmark":
        return _with(self, {"open_ended": True, "templates": {**OPEN_TEMPLATES, **self.templates}})


def from_file(path: Path) -> Benchmark:
    return _with(Benchmark(), _attributes(read_table(path), path.absolute(), path.absolute()))


def from_run(name: str, content: Json) -> Benchmark:
    return _with(Benchmark(), _attributes(content, Path(name), None))


def _with(task: Benchmark, attributes: dict[str, Any]) -> Benchmark:
    vars(task := copy(task)).update(attributes)
    return task


def cut_from(sample: Sample, clips: Clips, video: str, span: Span) -> Sample:
    """The question with its source video. Where its own clip is missing, it takes that span of the whole video."""
    try:
        whole = None if clips.find(sample.footage) else clips.find(video)
    except BadCell as error:
        raise EgoqaError(f"{sample.origin}: question {sample.id}: {error}") from None
    return replace(sample, video=video, clip=Clip(whole, span=span) if whole else sample.clip)


def _attributes(content: Json, file: Path, path: Path | None) -> dict[str, Any]:
    """Those of a `Task`, from the file's content. `path` is None if the file is not on this machine."""
    found, is_shipped = parse_definition(content, file), file.parent == SHIPPED
    templates, defaults = asking(found, file)
    if path and not is_shipped and not found.source:
        defaults["data"] = str(path)
    attributes = {
        "layout": found,
        "path": path,
        "name": file.stem,
        "summary": found.summary,
        "version": found.version,
        "splits": found.split_names,
        "support_split": found.support_split,
        "open_ended": found.kind == "open",
        "mixed": found.kind == "mixed",
        "rough_times": found.rough_times,
        "prediction_column": found.prediction_column,
        "question_types": {"all": [*map(folded, found.types)]} if found.types else {},
        "categories": {folded(kind): name for name, kinds in found.categories.items() for kind in kinds},
        "templates": _TEMPLATES.get(found.kind, {}) | templates,
        "defaults": {"max_frames": 8} | defaults,
        "before_the_models": () if is_shipped else tuple(found.defaults),
        "rules": Rules(found.score, found.judge),
        "how_to_obtain": found.how_to_obtain,
        "origin": found.source if path else None,
        "definition": None if is_shipped else as_recorded(content),
    }
    if paper := found.paper:
        common = asking(paper, file, "paper.")
        own = {use: asking(getattr(paper, use), file, f"paper.{use}.") for use in ("local", "hosted")}
        protocols = {use: Protocol(layered(common[0], own[use][0]), common[1] | own[use][1]) for use in own}
        attributes["paper"] = protocols | {"training": protocols["local"]}
        attributes["paper_rules"] = paper_rules(content, paper, file)
    return attributes
