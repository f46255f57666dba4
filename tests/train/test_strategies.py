"""Each strategy lowers its loss on a small random model, and does what sets it apart."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pytest

from egoqa import api
from egoqa.errors import EgoqaError
from kit.tiny import DEVICE, FAMILIES, NEWER
from kit.training import Listener, record, schedule_of, weights

torch = pytest.importorskip("torch")
pytest.importorskip("peft")

from egoqa.harness.models.hf.encoding import PromptEncoder  # noqa: E402
from egoqa.harness.models.hf.loading import load, outline  # noqa: E402
from egoqa.harness.train import losses, trainer  # noqa: E402
from egoqa.harness.train.fitting import check_lengths  # noqa: E402


def falls(folder, name="loss"):
    history = [entry[name] for entry in record(folder)["losses"]]
    epoch = len(history) // record(folder)["recipe"]["epochs"]
    return fmean(history[-epoch:]) < 0.9 * fmean(history[:epoch])


def reference_loss(loaded, chat):
    """transformers' own, from labels."""
    encoded = PromptEncoder(loaded).encode(chat)
    return loaded.model(**encoded.to(loaded.model), labels=encoded.labels()).loss


@pytest.fixture
def shown(monkeypatch):
    """The id of each question, as the trainer takes it up."""
    found, original = [], trainer.ScheduledTrainer._pass

    def spy(self, model, one, *more):
        found.append(self.schedule.samples[one.question].id)
        return original(self, model, one, *more)

    monkeypatch.setattr(trainer.ScheduledTrainer, "_pass", spy)
    return found


@pytest.mark.parametrize("family", FAMILIES)
def test_sft_learns_in_every_family(tiny, quick, family):
    listener = Listener()
    settings = {"limit": 2, "epochs": 4, "gradient_checkpointing": True, "timestamps": "all"}
    api.train(**quick | settings, model=tiny(family), watcher=listener)
    assert falls("out")
    assert listener.steps[-1].startswith("Epoch 4 of 4, loss ")
    moved = [name for name, value in weights("out").items() if "lora_B" in name and value.any()]
    assert any("vis" in name or "tower" in name for name in moved)


@pytest.mark.parametrize("family", [f if f == "qwen3_5" else pytest.param(f, marks=pytest.mark.slow) for f in NEWER])
def test_the_newer_architectures_train_and_run_with_their_adapter(tiny, quick, seen, family):
    settings = {"limit": 1, "epochs": 4, "gradient_checkpointing": True, "layers": "language", "learning_rate": 0.02}
    api.train(**quick | settings, model=tiny(family))
    assert falls("out")
    run = api.run(**seen, model=tiny(family), adapter="out", limit=1, shuffles=2, max_tokens=2, out="run")
    assert run.complete and any(call.response.usage.cached for call in run.calls.values())


@pytest.mark.parametrize("family", FAMILIES)
def test_the_loss_falls_on_the_answer_alone(tiny, seen, family):
    loaded = load(tiny(family)[3:], device=DEVICE)
    chat = schedule_of(**seen, model=tiny(family)).forms[0].chat(1, 0)
    encoded, outputs = PromptEncoder(loaded).encode(chat), []

    def every_logit(**inputs):
        outputs.append(loaded.model(**inputs | {"logits_to_keep": 0}))
        outputs[0].logits.retain_grad()
        return outputs[0]

    losses.answer_loss(every_logit, loaded.model, encoded).backward()
    predicting = outputs[0].logits.grad[0].abs().sum(-1).nonzero()[:, 0]
    tokenizer = loaded.processor.tokenizer
    taught = tokenizer.decode(encoded.inputs["input_ids"][0, predicting + 1])
    assert taught.strip() == chat[-1].text + tokenizer.eos_token
    assert torch.allclose(losses.answer_loss(loaded.model, loaded.model, encoded), reference_loss(loaded, chat))


@pytest.mark.parametrize("task", ["egocross", "qaego4d-close"])
def test_the_prompts_are_those_of_evaluation(tiny, data, seen, task):
    common = {"task": task, "data": data} if task == "egocross" else seen
    schedule = schedule_of(**common, model=tiny("qwen3_vl"))
    more = {"split": "support"} if task == "egocross" else {"split": "train", "shuffles": 1}
    run = api.run(**common, **more, model=tiny("qwen3_vl"), max_tokens=1, out="run")
    asked = {call.request.messages for call in run.calls.values()}
    assert {schedule.forms[0].chat(index, 0)[:-1] for index in range(len(schedule.samples))} == asked
    assert any("[Frame at" in messages[-1].text for messages in asked) == (task == "egocross")


def test_contrastive_brings_the_interval_closer_than_the_negatives(tiny, quick):
    model = tiny("qwen2_vl")
    job = quick | {"model": model, "max_frames": 1, "epochs": 10, "effective_batch": 3, "limit": 3, "dropout": 0.0}
    contrastive = job | {"strategy": "contrastive", "negatives": 2, "contrastive_weight": 2.0}
    schedule = schedule_of(**contrastive)

    def margin(adapter):
        """Of the interval over the nearest negative, on draws that training has not seen."""
        loaded = load(model[3:], adapter=adapter, device=DEVICE)
        draws = [[*map(PromptEncoder(loaded).encode, schedule.contrast(index, 99).chats)] for index in range(3)]
        with torch.no_grad():
            found = [losses.cosines(loaded.model, loaded.model, draw) for draw in draws]
        return fmean((row[0] - row[1:].max()).item() for row in found)

    api.train(**contrastive)
    api.train(**job | {"out": "plain"})
    assert falls("out", "contrast") and falls("out", "answer")
    first = record("out")["losses"][0]
    assert first["loss"] == pytest.approx(first["answer"] + 2 * first["contrast"])
    assert margin("out") > 0.1 + max(0, margin(None), margin("plain"))


def test_curriculum_goes_from_easy_to_hard_also_after_a_stop(tiny, quick, shown):
    job = quick | {"model": tiny("qwen2_vl"), "strategy": "curriculum", "effective_batch": 1, "save_steps": 2}
    with pytest.raises(KeyboardInterrupt):
        api.train(**job, cache="first", watcher=Listener(stop_after=5))
    del shown[4:]  # the fifth step was not saved
    api.train(**job, cache="second", watcher=(resumed := Listener()))
    assert "Measuring difficulty" not in resumed.begun

    schedule, untuned = schedule_of(**job), load(job["model"][3:], device=DEVICE)
    truth = {s.id: reference_loss(untuned, schedule.forms[0].chat(i, 0)).item() for i, s in enumerate(schedule.samples)}
    assert record("out")["difficulty"] == pytest.approx(truth)
    ranked = sorted(truth, key=truth.get)
    assert [ranked.index(name) // 2 for name in shown] == [0, 0, 1, 1, 2, 2] * 2
    assert falls("out")


def test_difficulties_are_cached_by_content(tiny, quick):
    def measured(out, **more):
        job = quick | {"model": tiny("qwen2_vl"), "strategy": "curriculum", "epochs": 1, "limit": 2, "out": out}
        api.train(**job | more, watcher=(listener := Listener()))
        return listener.begun.get("Measuring difficulty", 0)

    assert measured("a") == 2
    assert measured("b", max_frames=1) == 2
    assert api.cache_info()["calls"] == 4
    api.cache_export("calls.jsonl")
    assert api.cache_import("calls.jsonl", "elsewhere").added == 4
    assert measured("c", cache="elsewhere", limit=3, learning_rate=0.1) == 1


def test_multi_task_weighs_both_forms_equally(tiny, seen, monkeypatch):
    gradients, step = [], torch.optim.AdamW.step

    def spy(self, *arguments):
        head = (
            p for group in self.param_groups for p in group["params"] if p.shape == untuned.model.lm_head.weight.shape
        )
        gradients.append([p.grad.clone() for p in head][-1])
        return step(self, *arguments)

    common = seen | {"model": tiny("qwen2_vl"), "limit": 2}
    untuned = load(common["model"][3:], device=DEVICE)
    forms = [schedule_of(**common | {"task": task}).forms[0] for task in ("qaego4d-close", "qaego4d-open")]
    closed, opened = (sum(reference_loss(untuned, form.chat(index, 0)) for index in (0, 1)) / 2 for form in forms)
    (closed / 2 + opened / 2).backward()

    monkeypatch.setattr(torch.optim.AdamW, "step", spy)
    recipe = {"strategy": "multi-task", "epochs": 4, "learning_rate": 1e-3, "warmup_steps": 0, "max_grad_norm": 0}
    api.train(**common, **recipe, out="out")
    first = record("out")["losses"][0]
    assert (first["closed"], first["open"]) == pytest.approx((closed.item(), opened.item()))
    assert first["closed"] != first["open"] and first["loss"] == pytest.approx((first["closed"] + first["open"]) / 2)
    assert torch.allclose(gradients[0], untuned.model.lm_head.weight.grad, atol=1e-5)
    assert falls("out", "open") and falls("out", "closed")


@pytest.mark.parametrize("tune", ["lora", "full"])
def test_only_the_language_model(tiny, seen, tune):
    recipe = {"layers": "language", "tune": tune, "limit": 1, "epochs": 1, "warmup_steps": 0, "dtype": "bfloat16"}
    api.train(**seen | recipe, model=tiny("smolvlm"), out="out")
    before = weights(tiny("smolvlm")[3:])
    changed = [name for name, value in weights("out").items() if not value.equal(before.get(name, value + 1))]
    assert changed and all("text_model" in name or "lm_head" in name for name in changed)
    assert {value.dtype for value in weights("out").values()} == {torch.float32}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("video_input", ["images", "native"])
def test_lengths_are_exact_at_the_limit(tiny, seen, family, video_input):
    shown = {"video": "oracle", "timestamps": "all", "video_input": video_input, "limit": 2}
    schedule = schedule_of(**seen, **shown, model=tiny(family))
    loaded = outline(tiny(family)[3:])
    longest = max(PromptEncoder(loaded).encode(schedule.forms[0].chat(index, 0)).length for index in range(2))

    def check(limit):
        check_lengths(replace(schedule, recipe=schedule.recipe.replace(max_length=limit)), loaded, api.Watcher())

    check(longest)
    with pytest.raises(EgoqaError, match=f"has {longest} tokens"):
        check(longest - 1)


def test_a_sample_that_is_too_long_is_reported_before_loading(tiny, data, monkeypatch):
    job = {"task": "egocross", "model": tiny("qwen3_vl"), "data": data, "out": "out"}
    schedule, encoder = schedule_of(**job), PromptEncoder(outline(job["model"][3:], None))
    lengths = {s.id: encoder.encode(schedule.forms[0].chat(i, 0)).length for i, s in enumerate(schedule.samples)}
    longest = max(lengths.values())
    monkeypatch.setattr("egoqa.harness.train.fitting.load", None)
    with pytest.raises(EgoqaError, match=f"has {longest} tokens and --max-length is {longest - 1}") as caught:
        api.train(**job, max_length=longest - 1)
    assert [name for name in lengths if name in str(caught.value)] == [n for n in lengths if lengths[n] == longest]
    assert not list(Path("out").glob("[!.]*"))


def test_a_loss_that_is_not_a_number_stops_the_training(tiny, quick, monkeypatch):
    monkeypatch.setattr(trainer, "answer_loss", lambda *arguments: losses.answer_loss(*arguments) * float("nan"))
    with pytest.raises(EgoqaError, match="not a number at step 1"):
        api.train(**quick | {"limit": 1}, model=tiny("qwen2_vl"))
    assert not list(Path("out").rglob("*.safetensors"))
