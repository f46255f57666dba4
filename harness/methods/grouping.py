"""Which examples stand before which questions: those of the same domain and type, which the model may have to find."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from egoqa.cache.keys import digest
from egoqa.errors import EgoqaError
from egoqa.harness.core.chat import Phase, Request, say
from egoqa.harness.core.sample import LETTERS, Sample
from egoqa.harness.core.settings import Settings
from egoqa.harness.core.task import needs_model, possible_types, typed
from egoqa.harness.data.splits import drawn
from egoqa.harness.methods.base import Group
from egoqa.harness.models.base import Failure
from egoqa.harness.models.ledger import Ask, Ledger
from egoqa.harness.prompting.prompter import Prompter
from egoqa.harness.runs.record import Dialogue, ModelRef
from egoqa.harness.scoring.records import read_reply

UNTYPED = "untyped"

Groups = list[tuple[Group, list[Sample]]]


def classify(samples: Sequence[Sample], prompts: Prompter, ledger: Ledger, model: ModelRef) -> list[str | Failure]:
    """The type by which each sample is grouped. One that the model could not place is `UNTYPED`."""
    task = prompts.task
    kinds: list[str | Failure] = [typed(task, sample).type or UNTYPED for sample in samples]
    unsure = [i for i, sample in enumerate(samples) if needs_model(task, sample, prompts.settings.classify)]
    asks = [_ask(samples[i], prompts, model) for i in unsure]
    for i, reply in zip(unsure, ledger.ask(asks), strict=True):
        if isinstance(reply, Failure):
            kinds[i] = Failure(f"classifying question {samples[i].id}: {reply.message}")
        else:
            types = possible_types(task, samples[i])
            letter = read_reply(reply.response, types)
            kinds[i] = types[LETTERS.index(letter)] if letter else UNTYPED
    return kinds


def _ask(sample: Sample, prompts: Prompter, model: ModelRef) -> Ask:
    options = prompts.options(possible_types(prompts.task, sample))
    message = say("user", prompts.render("classify", question=sample.question, options=options))
    label = f"type of question {sample.id}"
    return Ask(model, Request((message,), prompts.decoding), Phase.CLASSIFICATION, sample.domain, label)


def make_groups(
    samples: Sequence[Sample],
    support: Sequence[Sample],
    kinds: Sequence[str | Failure],
    settings: Settings,
    whole_pool: bool,
    copies: Mapping[str, Sequence[str]],
) -> tuple[Groups, list[tuple[Sample, Failure]]]:
    """The groups, largest first, and the questions that cannot be asked. `kinds` has the type of each sample, and
    then of each support sample. `copies` is as in `Header`.
    """
    pool: list[Sample] = []
    by_type: defaultdict[tuple[str, str], list[Sample]] = defaultdict(list)
    unsettled: dict[str, Failure] = {}
    for sample, kind in zip(support, kinds[len(samples) :], strict=True):
        if isinstance(kind, Failure):
            unsettled[sample.domain] = kind  # it might belong to any group of its domain
        else:
            pool.append(replace(sample, type=kind))
            by_type[sample.domain, kind].append(pool[-1])
    if whole_pool:  # otherwise they were drawn before their frames were hashed
        by_type.update({name: drawn(examples, settings) for name, examples in by_type.items()})
    if settings.shuffle_support:
        for of_one_type in by_type.values():
            of_one_type.sort(key=lambda sample: digest([settings.seed, "order", sample.id]))
    needs_interval = settings.video in ("oracle", "without-oracle")

    members: defaultdict[tuple[str, str, str | None], list[Sample]] = defaultdict(list)
    failed = []
    for sample, kind in zip(samples, kinds, strict=False):
        if needs_interval and not (sample.clip and sample.clip.interval):
            kind = Failure("the annotation gives no interval for this question")
        if isinstance(kind := unsettled.get(sample.domain, kind), Failure):
            failed.append((sample, kind))
        else:
            members[sample.domain, kind, sample.id if sample.id in copies else None].append(sample)

    groups: Groups = []
    for (domain, kind, without), asked in members.items():
        # The whole dialogue is built again without the question: a later reflection could give its answer away.
        own = copies.get(asked[0].id, ())
        examples, everything = (
            tuple(example for example in source if example.id not in own)
            for source in (by_type[domain, kind], pool if whole_pool else ())
        )
        groups.append((Group(domain, kind, examples, without, pool=everything), asked))
    groups.sort(key=lambda item: (-len(item[1]), item[0].label))
    return groups, failed


def with_dialogue(group: Group, dialogues: Sequence[Dialogue], borrowed: bool) -> Group:
    """The group with its dialogue, which is `borrowed` from another run or was saved by this one."""
    name = group.domain, group.type, group.without
    dialogue = next((d for d in dialogues if (d.domain, d.type, d.without) == name), None)
    if not (borrowed and group.support):
        return replace(group, saved_dialogue=dialogue)
    if not dialogue and group.without:
        raise EgoqaError(
            f"--dialogues: question {group.without} is an example there, so the dialogue would give its answer away"
        )
    if not dialogue:
        raise EgoqaError(f"--dialogues: that run has no dialogue for {group.label}")
    if unknown := {e.support_id for e in dialogue.exchanges} - {sample.id for sample in group.support}:
        raise EgoqaError(f"--dialogues: {group.label} uses {min(unknown)}, which is not in its support here")
    return replace(group, dialogue=dialogue)
