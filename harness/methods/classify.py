"""Asking the model for the type of each question whose type the dataset and its keyword rules leave open."""

from collections.abc import Sequence

from egoqa.harness.core.chat import Phase, Request, say
from egoqa.harness.core.sample import LETTERS, Sample
from egoqa.harness.core.task import needs_model, typed
from egoqa.harness.models.base import Failure
from egoqa.harness.models.ledger import Ask, Ledger, ModelRef
from egoqa.harness.prompting.prompter import Prompter
from egoqa.harness.scoring.records import read_reply

UNTYPED = "untyped"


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
            types = task.question_types[samples[i].domain]
            letter = read_reply(reply.response, types)
            kinds[i] = types[LETTERS.index(letter)] if letter else UNTYPED
    return kinds


def _ask(sample: Sample, prompts: Prompter, model: ModelRef) -> Ask:
    options = prompts.options(prompts.task.question_types[sample.domain])
    message = say("user", prompts.render("classify", question=sample.question, options=options))
    label = f"type of question {sample.id}"
    return Ask(model, Request((message,), prompts.decoding), Phase.CLASSIFICATION, sample.domain, label)
