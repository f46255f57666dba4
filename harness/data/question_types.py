"""A question's type, as far as it is known without asking a model."""

from dataclasses import replace

from egoqa.harness.core.sample import Sample
from egoqa.harness.core.task import Task


def typed(task: Task, sample: Sample, kind: str | None = None) -> Sample:
    """The sample with the type that is known without a model, else `kind`, and its category."""
    kind = sample.type or task.type_from_wording(sample.question) or kind
    category = sample.category or task.categories.get(kind or "")
    return (
        sample if (kind, category) == (sample.type, sample.category) else replace(sample, type=kind, category=category)
    )


def needs_model(task: Task, sample: Sample, classify: str) -> bool:
    if len(task.question_types.get(sample.domain, ())) < 2:  # there is nothing to choose from
        return False
    return classify == "model" or (sample.type is None and (classify == "untyped" or not typed(task, sample).type))
