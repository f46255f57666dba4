"""Reflective Dialogue: the model answers each support question, hears the verdict, and reflects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from egoqa.harness.core import limits
from egoqa.harness.core.chat import Image, Message, Response, Video, say
from egoqa.harness.core.options import Need, Options, option
from egoqa.harness.methods.base import Group, Method, Prefix, Steps

if TYPE_CHECKING:  # `egoqa run --help` imports this module, so it loads no more than it must
    from egoqa.harness.core.sample import Sample
    from egoqa.harness.prompting.prompter import Prompter
    from egoqa.harness.runs.record import Dialogue, Exchange

_CHARACTERS_PER_TOKEN = 4

_showing = partial(option, heading="Examples and dialogues", needs=Need.DIALOGUES)
_building = partial(_showing, needs=Need.DIALOGUES | Need.OWN_DIALOGUES)


class DialogueOptions(Options):
    dialogue_tokens: int | None = _showing(int, "Cut each dialogue to about N tokens.")
    dialogue_keep: str = _showing(
        str, "What a cut dialogue keeps: whole exchanges (mistakes first), or only their text, without frames.",
        "exchanges", choices=("exchanges", "reflections"),
    )  # fmt: skip
    dialogue_answer_tokens: int | None = _building(
        int, "Most tokens in an answer while a dialogue is built.", usual="as --max-tokens"
    )
    reflection_tokens: int | None = _building(int, "Most tokens in a reflection.", usual="as --max-tokens")
    dialogue_temperature: float | None = _building(
        float, "Temperature while a dialogue is built.", usual="as --temperature", least=0, most=2,
        needs=Need.DIALOGUES | Need.OWN_DIALOGUES | Need.TEMPERATURE,
    )  # fmt: skip
    dialogue_frames: int | None = _building(
        int, "Frames per example while a dialogue is built; 0 keeps all.", usual="as --support-frames", least=0,
        most=limits.FRAMES_PER_QUESTION,
    )  # fmt: skip


class ReflectiveDialogue(Method):
    """Builds one dialogue for each group, and asks each of the group's questions behind it."""

    uses_support = uses_dialogues = predictable = reuses_replies = True

    def prepare(self, group: Group, prompts: Prompter) -> Steps[Prefix]:
        system = prompts.system(group.domain, group.type)
        if not group.support:
            return Prefix(system)
        dialogue = group.dialogue or (yield from _build(group, prompts))
        support = {sample.id: sample for sample in group.support}
        options = DialogueOptions.of(prompts.settings)
        bare = {name: replace(sample, frames=()).with_clips(()) for name, sample in support.items()}
        # Where not even one exchange fits with its frames, the reflections are still better than nothing.
        for samples in [bare] if options.dialogue_keep == "reflections" else [support, bare]:
            blocks = [_turns(exchange, samples[exchange.support_id], prompts) for exchange in dialogue.exchanges]
            if options.dialogue_tokens:
                costs = [_tokens(block, group.frame_tokens) for block in blocks]
                blocks = [blocks[i] for i in _choose(dialogue.exchanges, costs, options.dialogue_tokens)]
            if blocks:
                break
        if not blocks:
            return Prefix(system, dialogue=dialogue)
        messages = (*_opening(group, prompts), *(turn for block in blocks for turn in block))
        return Prefix(messages, prompts.render("warm_up", domain=group.domain, type=group.type), len(blocks), dialogue)


def _opening(group: Group, prompts: Prompter) -> list[Message]:
    """What stands before a finished dialogue."""
    turns = [*prompts.system(group.domain, group.type, "system_dialogue")]
    if announcement := prompts.render("opening", domain=group.domain, type=group.type):
        agreement = prompts.render("opening_reply", domain=group.domain, type=group.type)
        turns += [say("user", announcement), say("assistant", agreement)]
    return turns


def _build(group: Group, prompts: Prompter) -> Steps[Dialogue]:
    from egoqa.harness.runs.record import Dialogue, Exchange

    options = DialogueOptions.of(prompts.settings)
    prompts = prompts.using(temperature=options.dialogue_temperature, support_frames=options.dialogue_frames)
    answering = prompts.using(max_tokens=options.dialogue_answer_tokens)
    reflecting = prompts.using(max_tokens=options.reflection_tokens)
    saved = {e.support_id: e for e in group.saved_dialogue.exchanges} if group.saved_dialogue else {}
    history = prompts.system(group.domain, group.type, "system_building")
    exchanges, blocked = [], []
    for sample in group.support:
        question = prompts.question(sample, example=True)
        reply = yield answering.request(history, question)
        # Frames that were refused once would get every later question of the group refused.
        if reply.finish == "blocked":
            blocked.append(sample.id)
            continue
        correct, feedback = _verdict(reply, sample, prompts, saved.get(sample.id))
        so_far = (*history, question, say("assistant", reply.text))
        reflection = yield reflecting.request(so_far, say("user", feedback))
        if reflection.finish == "blocked":
            blocked.append(sample.id)
            continue
        history = (*so_far, say("user", feedback), say("assistant", reflection.text))
        exchanges.append(Exchange(sample.id, str(question.parts[-1]), reply.text, correct, feedback, reflection.text))
    return Dialogue(group.domain, group.type, prompts.settings.model, tuple(exchanges), group.without, tuple(blocked))


def _verdict(reply: Response, sample: Sample, prompts: Prompter, saved: Exchange | None) -> tuple[bool, str]:
    """Whether the reply is right, and the Teacher's turn that says so."""
    from egoqa.harness.scoring.records import answer_in, credit_for, scorer_of

    def on(given: str | None, correct: bool) -> tuple[bool, str]:
        template = "feedback_right" if correct else "feedback_none" if given is None else "feedback_wrong"
        return correct, prompts.render(template, given=given or "", right=sample.answer or "")

    credit = credit_for(sample, answer := answer_in(reply, sample, prompts.task), scorer_of(prompts.task, [reply]))
    today = on(answer, credit == 1)
    if not saved or saved.reply != reply.text or saved.feedback == today[1]:
        return today
    # A saved run keeps the reading that it was made with, so that a better parser does not change its prompts.
    readings = (on(letter, saved.correct) for letter in sample.letters)
    earlier = (on(answer, bool(credit)), *readings, on(None, False))  # 0.2.0 took partial credit for right
    return next((found for found in earlier if found[1] == saved.feedback), today)


def _turns(exchange: Exchange, sample: Sample, prompts: Prompter) -> list[Message]:
    return [
        say("user", *prompts.media(sample, example=True), exchange.question),
        say("assistant", exchange.reply),
        say("user", exchange.feedback),
        say("assistant", exchange.reflection),
    ]


def _tokens(messages: Sequence[Message], frame_tokens: int) -> int:
    parts = [part for message in messages for part in message.parts]
    frames = sum(p.frames if isinstance(p, Video) else isinstance(p, Image) for p in parts)
    return frames * frame_tokens + sum(len(message.text) for message in messages) // _CHARACTERS_PER_TOKEN


def _choose(exchanges: Sequence[Exchange], costs: Sequence[int], budget: int) -> list[int]:
    """Positions of the exchanges that fit: mistakes first, and among those the one with the most unseen words."""
    words = [set(exchange.question.lower().split()) for exchange in exchanges]
    chosen: list[int] = []
    seen: set[str] = set()
    while fitting := [i for i, cost in enumerate(costs) if i not in chosen and cost <= budget]:
        best = min(fitting, key=lambda i: (exchanges[i].correct, -len(words[i] - seen), i))
        chosen.append(best)
        seen |= words[best]
        budget -= costs[best]
    return sorted(chosen)
