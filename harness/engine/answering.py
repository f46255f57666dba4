"""A plan, and how it is carried out: find the types, prepare each group, ask its questions, and score the replies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import NamedTuple

from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Phase, Request, Response
from egoqa.harness.core.plugins import mistake
from egoqa.harness.core.sample import Sample
from egoqa.harness.core.task import typed
from egoqa.harness.engine.steps import Caller, Process, side_by_side
from egoqa.harness.methods.base import Answer, Group, Method, Prefix, Route
from egoqa.harness.methods.copies import find_copies
from egoqa.harness.methods.frame_choice import choose_frames
from egoqa.harness.methods.grouping import classify, make_groups, with_dialogue
from egoqa.harness.models.base import Failure
from egoqa.harness.models.ledger import Ledger
from egoqa.harness.prompting.orders import Order, as_shown, orders, shuffle_numbers, trial_label
from egoqa.harness.prompting.prompter import Prompter
from egoqa.harness.prompting.references import meanings
from egoqa.harness.runs.record import Dialogue, Header, ModelRef, Record, Run, unanswered
from egoqa.harness.scoring.grading import grade
from egoqa.harness.scoring.records import Attempt, scored

OnRecord = Callable[[Record], None]


@dataclass(frozen=True)
class Plan(ABC):
    header: Header
    samples: list[Sample]
    support: list[Sample]
    prompts: Prompter  # holds the task, the resolved settings and the frame plan

    @abstractmethod
    def carry_out(self, ledger: Ledger, on_record: OnRecord = lambda record: None) -> Run:
        """A pure function of the plan and the ledger's replies, which is what makes a run replayable."""


class _Asker(NamedTuple):
    """The method for a group, with the run's prompter or its route's."""

    route: Route
    prompts: Prompter


@dataclass(frozen=True)
class _Ready:
    """A question whose group has been prepared."""

    sample: Sample
    group: Group
    asker: _Asker
    prefix: Prefix
    steps: tuple[str, ...] = ()  # the keys of the calls that chose its frames
    note: str | None = None  # on that choice


class _Tried(NamedTuple):
    attempt: Attempt
    steps: list[str]
    examples: int
    note: str | None = None


@dataclass(frozen=True)
class AnswerPlan(Plan):
    """To have a model answer the questions by a method."""

    method: Method
    dialogues: list[Dialogue]  # those of the run that --dialogues names, or else those that this run has saved
    groups_at_once: Callable[[], int | None] | None = None
    annotate: Callable[[Run], Run] | None = None  # adds what comes from the data: frame times and blind baselines

    @cached_property
    def models(self) -> dict[str | None, ModelRef]:
        return {None: self.header.candidate} | {model.model: model for model in self.header.models}

    def carry_out(self, ledger: Ledger, on_record: OnRecord = lambda record: None) -> Run:
        settings, damaged = self.prompts.settings, self.header.damaged
        routes = _fresh(self.method).all_routes()
        askers = [_Asker(route, self.prompts.using(method=route.name or None, **route.settings)) for route in routes]
        sound = [sample for sample in self.samples if sample.id not in damaged]
        kinds = classify([*sound, *self.support], self.prompts, ledger, self.models[None])
        if (copies := self.header.copies) is None:
            copies = find_copies(self.prompts.task, self.samples, self.support, settings.video != "none")
        groups, failed = make_groups(sound, self.support, kinds, settings, self.method.uses_pool, copies)
        failed += [(sample, Failure(damaged[sample.id])) for sample in self.samples if sample.id in damaged]
        records: dict[tuple[str, int | None], Record] = {}
        dialogues: list[Dialogue] = []

        def keep(record: Record) -> None:
            records[record.id, record.shuffle] = record
            on_record(record)

        width = (self.groups_at_once and self.groups_at_once()) or len(groups) or 1
        for start in range(0, len(groups), width):
            wave = [
                (group, samples, next(asker for asker in askers if asker.route.takes(group.domain, group.type)))
                for group, samples in groups[start : start + width]
            ]
            prefixes = dict(side_by_side([self._prepare(asker, group, ledger) for group, _, asker in wave], ledger))
            ready: list[_Ready] = []
            for number, (group, samples, asker) in enumerate(wave):
                if isinstance(prefix := prefixes[number], Failure):
                    failed += [(sample, prefix) for sample in samples]
                else:
                    dialogues += [prefix.dialogue] if prefix.dialogue else []
                    ready += [_Ready(typed(self.prompts.task, s, group.type), group, asker, prefix) for s in samples]
            framed = sorted(side_by_side([self._with_frames(question, ledger) for question in ready], ledger))
            failed += [(ready[number].sample, found) for number, found in framed if isinstance(found, Failure)]
            for record in self._answer([found for _, found in framed if isinstance(found, _Ready)], ledger):
                keep(record)
        for sample, failure in failed:
            for shuffle in shuffle_numbers(settings):
                keep(unanswered(typed(self.prompts.task, sample), shuffle, failure.message))
        ordered = [records[sample.id, shuffle] for sample in self.samples for shuffle in shuffle_numbers(settings)]
        dialogues.sort(key=lambda dialogue: (dialogue.domain, dialogue.type, dialogue.without or ""))
        run = Run(self.header, self.samples, self.support, ordered, ledger.calls, dialogues)
        graded = replace(grade(run, self.prompts, ledger), calls=ledger.calls)
        return self.annotate(graded) if self.annotate else graded

    def _caller(self, method: Method, function: Callable[..., object], domain: str, ledger: Ledger) -> Caller:
        # Only on the word of the class itself: a subclass may do more with a reply than its parent does.
        own = vars(type(method))
        stand_ins, empty_vectors = bool(own.get("predictable")), bool(own.get("takes_empty_vectors"))
        return Caller(function, self.models, ledger, domain, stand_ins, empty_vectors, bool(own.get("reuses_replies")))

    def _prepare(self, asker: _Asker, group: Group, ledger: Ledger) -> Process[Prefix | Failure]:
        method, group = asker.route.method, replace(group, frame_tokens=self.header.frame_tokens)
        group = with_dialogue(group, self.dialogues, bool(self.header.dialogues_from) and method.uses_dialogues)
        caller = self._caller(method, method.prepare, group.domain, ledger)
        steps = method.prepare(group, asker.prompts)
        prefix = yield from caller.follow(steps, Phase.DIALOGUE, f"dialogue {group.label}, call")
        if isinstance(prefix, Failure):
            return Failure(f"dialogue {group.label}: {prefix.message}")
        if not isinstance(prefix, Prefix):
            raise mistake(method.prepare, f"must return a Prefix, not a {type(prefix).__name__}")
        cut_off = sum(call.response.finish == "length" and call.response.is_empty for call in caller.calls)
        if 2 * cut_off > len(caller.calls):  # so that nothing is paid for questions behind an empty dialogue
            share = f"{cut_off} of its {len(caller.calls)} replies"
            return Failure(f"dialogue {group.label}: {share} were cut off before any text; raise --max-tokens")
        return prefix

    def _with_frames(self, question: _Ready, ledger: Ledger) -> Process[_Ready | Failure]:
        """The question with the frames of --frames-by, which are chosen once for all its option orders."""
        sample, prompts = question.sample, question.asker.prompts
        if not prompts.settings.frame_chooser:
            return question
        caller = Caller(choose_frames, self.models, ledger, sample.domain, False, takes_empty_vectors=True)
        steps = choose_frames(sample, prompts, self.header.lengths.get(sample.id), self.header.frame_rules)
        found = yield from caller.follow(steps, Phase.EMBEDDINGS, f"frames of question {sample.id}, call")
        if isinstance(found, Failure):
            return Failure(f"choosing frames: {found.message}")
        question = replace(question, steps=tuple(call.key for call in caller.calls))
        return replace(question, note=found) if isinstance(found, str) else replace(question, sample=found)

    def _answer(self, ready: list[_Ready], ledger: Ledger) -> Iterator[Record]:
        """Each question's record, as soon as all its attempts have ended."""
        settings, trained_on = self.prompts.settings, set(self.header.trained_on)
        if not self.header.uses_support:
            # Without examples, what is worth keeping together is a clip's questions.
            ready.sort(key=lambda item: (item.sample.domain, item.sample.clip.digest if item.sample.clip else ""))
        processes: list[Process[_Tried]] = []
        slots: list[tuple[_Ready, int | None, range]] = []  # for each process; the range has its record's
        for question in ready:
            for shuffle in shuffle_numbers(settings):
                shown = orders(question.sample, shuffle, settings)
                slots += [(question, shuffle, range(len(processes), len(processes) + len(shown)))] * len(shown)
                for vote, order in enumerate(shown):
                    label = trial_label(question.sample.id, shuffle, vote)
                    processes.append(self._attempt(question, order, label, ledger))
        ended: dict[int, _Tried] = {}
        for number, ended[number] in side_by_side(processes, ledger):
            question, shuffle, siblings = slots[number]
            if all(sibling in ended for sibling in siblings):
                sample = question.sample
                attempts, steps, examples, notes = zip(*map(ended.pop, siblings), strict=True)
                record = replace(
                    unanswered(sample, shuffle, None),
                    support=examples[0],
                    steps=tuple(dict.fromkeys(key for keys in (question.steps, *steps) for key in keys)),
                    notes=tuple(dict.fromkeys(filter(None, (question.note, *notes)))),
                    route=question.asker.route.label,
                    trained_on=sample.id in trained_on,
                    grouped_as=question.group.type if question.group.type != sample.type else None,
                )
                yield scored(record, sample, attempts, self.prompts.task)

    def _attempt(self, question: _Ready, order: Order, label: str, ledger: Ledger) -> Process[_Tried]:
        method, prompts, prefix = question.asker.route.method, question.asker.prompts, question.prefix
        meant = meanings(question.sample.options)
        sample = replace(as_shown(question.sample, order), type=question.group.type, meanings=meant)
        sample = prompts.task.as_asked(sample, prompts.settings)
        caller = self._caller(method, method.request, sample.domain, ledger)
        result = yield from caller.follow(method.request(prefix, sample, prompts), Phase.STEPS, f"{label}, step")
        steps = [call.key for call in caller.calls]
        if isinstance(result, Failure):
            return _Tried(Attempt(order, result), steps, prefix.examples)
        answer = _checked_answer(result, sample, method)
        if isinstance(source := answer.source, Request):
            if prompts.settings.answer_by == "logprobs" and sample.options:
                source = prompts.for_choices(source, sample)
            [outcome] = yield [caller.ask(source, Phase.ANSWERS, label)]
            attempt = Attempt(order, outcome, answer.confidence)
        elif isinstance(source, Response):
            if not (call := next((call for call in caller.calls if call.response is source), None)):
                raise mistake(method.request, "returned a Response that none of this question's requests got")
            attempt = Attempt(order, call, answer.confidence)
        else:
            attempt = Attempt(order, source, answer.confidence, [call.response for call in caller.calls])
        merged = len({*sample.options}) < len({*question.sample.options})
        note = answer.note or ("Options that differ in the dataset read the same in the prompt." if merged else None)
        return _Tried(attempt, steps, prefix.examples if answer.examples is None else answer.examples, note)


def _checked_answer(result: object, sample: Sample, method: Method) -> Answer:
    if isinstance(result, Request | Response):
        return Answer(result)
    if not isinstance(result, Answer) or not isinstance(result.source, str | Request | Response | None):
        raise mistake(method.request, f'must return a Request, a Response or an Answer("A"), not {result!r:.60}')
    if isinstance(result.source, str) and sample.options and result.source not in sample.letters:
        raise mistake(method.request, f"answered {result.source!r:.60}, not one of {', '.join(sample.letters)}")
    if not (result.examples is None or (type(result.examples) is int and result.examples >= 0)):
        raise mistake(method.request, f"gave {result.examples!r:.60} as the number of examples")
    if not isinstance(result.note, str | None):
        raise mistake(method.request, f"gave {result.note!r:.60} as a note, which must be text")
    if result.confidence is None:
        return result
    if not isinstance(result.confidence, Real) or not 0 <= float(result.confidence) <= 1:
        raise mistake(method.request, f"gave the confidence {result.confidence!r:.60}; it must be from 0 to 1")
    return replace(result, confidence=round(float(result.confidence), 6))


def _fresh(method: Method) -> Method:
    """A copy for each pass, so that what a method keeps on `self` in the dry run never reaches the real one."""
    try:
        return deepcopy(method)
    except TypeError as error:
        raise EgoqaError(f"the method {type(method).__name__} holds something that cannot be copied: {error}") from None
