"""Grading open answers: text metrics and judges, all of them cached model calls."""

import json
from dataclasses import replace

from msgspec import convert

from egoqa.cache.keys import Json
from egoqa.harness.core.chat import Decoding, Phase, Request, say
from egoqa.harness.core.sample import Sample
from egoqa.harness.core.sizes import SQUARE_SIDE
from egoqa.harness.models.base import Failure
from egoqa.harness.models.ledger import Ask, Ledger, ModelRef, Reply
from egoqa.harness.models.metrics import metric_request
from egoqa.harness.parsing import parse_verdict
from egoqa.harness.prompting.frames import FramePlan
from egoqa.harness.prompting.prompter import Prompter
from egoqa.harness.runs.record import Record, Run
from egoqa.harness.scoring.readers import with_readings


def grade(run: Run, prompts: Prompter, ledger: Ledger) -> Run:
    """Have unclear choices read, or open answers scored. One without a prediction gets zero and costs no call."""
    if not run.header.open_ended:
        return with_readings(run, prompts, ledger)
    samples = {sample.id: sample for sample in run.samples}
    graded = [record for record in run.records if record.answer is not None]
    asked = [record for record in graded if record.prediction is not None]
    scores = {record.id: {"exact_match": float(bool(record.correct))} for record in graded}
    verdicts: dict[str, dict[str, Json]] = {record.id: {} for record in graded}

    for name, identity in run.header.metrics.items():
        pairs = [(record, reference) for record in asked for reference in samples[record.id].references]
        replies = ledger.ask([_metric_ask(name, identity, *pair) for pair in pairs])
        values = [reply.response.values for reply in replies if not isinstance(reply, Failure)]
        # A mean over only some of the questions would be wrong, so a metric is there for all or for none.
        if len(values) == len(pairs):
            found: dict[str, list[float]] = {record.id: [] for record in graded}
            for (record, _), value in zip(pairs, values, strict=True):
                found[record.id] += [value[name]] if value else []
            for record in graded:
                scores[record.id][name] = max(found[record.id], default=0.0)

    asked.sort(key=lambda record: clip.digest if (clip := samples[record.id].clip) else "")
    for judge in run.header.judges:
        asks = [_judge_ask(judge, samples[record.id], record, prompts) for record in asked]
        judged = ledger.ask(asks)
        heard = {
            record.id: _verdict(reply, prompts.task.pass_mark) for record, reply in zip(asked, judged, strict=True)
        }
        for record in graded:
            unanswered = {"status": "unanswered", "correct": False, "score": 0.0, "call": None}
            verdicts[record.id][judge["model"]] = heard.get(record.id, unanswered)

    records = [replace(r, scores=scores.get(r.id, {}), verdicts=verdicts.get(r.id, {})) for r in run.records]
    return replace(run, records=records)


def _metric_ask(name: str, identity: Json, record: Record, reference: str) -> Ask:
    request = metric_request(name, reference, record.prediction or "")
    return Ask(
        ModelRef(f"metric/{name}", identity), request, Phase.METRICS, record.domain, f"{name} of question {record.id}"
    )


def _judge_ask(judge: Json, sample: Sample, record: Record, prompts: Prompter) -> Ask:
    case: Json = {"question": sample.question, "reference": sample.answer}
    case |= {"other_right_answers": sample.other_answers} if sample.other_answers else {}
    case |= {"reference_in_detail": sample.detail} if sample.detail else {}
    lines = {"question": sample.question, "answer": " | ".join(sample.references), "detail": sample.detail or ""}
    lines["prediction"] = record.prediction or ""
    # As a JSON string or on one line, a prediction cannot pose as another part of the prompt.
    values = {name: " ".join(text.split()) for name, text in lines.items()}
    values["case"] = json.dumps(case | {"prediction": record.prediction}, ensure_ascii=False)
    scopes = judge["model"], judge["model"].partition("/")[0]
    frames, clip = prompts.task.judge_frames, sample.clip
    # A predictions file has no frame settings of its own.
    given = prompts.settings.resolution
    square = prompts.task.defaults.get("resolution") if given is None else given
    video = [FramePlan(square=SQUARE_SIDE if square else None).video(clip, frames)] if frames and clip else []
    system = [say("system", text)] if (text := prompts.render("judge_system", *scopes)) else []
    messages = (*system, say("user", *video, prompts.render("judge", *scopes, **values)))
    request = Request(messages, convert(judge["decoding"], Decoding), shared=len(system))
    model = ModelRef.of(judge)
    return Ask(model, request, Phase.JUDGE, sample.domain, f"verdict of {judge['model']} on question {sample.id}")


def _verdict(reply: Reply, pass_mark: float | None) -> Json:
    if isinstance(reply, Failure):
        return {"status": "error", "correct": None, "score": None, "call": None}
    verdict = parse_verdict(reply.response.text) if reply.response.finish == "stop" else None
    correct = verdict and (verdict.correct if pass_mark is None else verdict.score >= pass_mark)
    if verdict is None or correct is None:
        return {"status": "unreadable", "correct": None, "score": None, "call": reply.key}
    return {"status": "judged", "correct": correct, "score": verdict.score, "call": reply.key}
