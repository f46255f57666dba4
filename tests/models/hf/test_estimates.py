"""The dry run of a local model."""

import re
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from models.hf.support import SHORT, ask, clip, group, jobs, opened

from egoqa import api
from egoqa.harness.core.chat import Request, say
from egoqa.harness.models.hf import devices, estimates
from egoqa.harness.models.hf.estimates import look_up_commit
from egoqa.harness.models.hf.provider import HuggingFace
from egoqa.harness.models.spec import ModelSpec
from kit.tiny import OTHER, tiny_model
from kit.training import Listener

pytest.importorskip("transformers")


def provider(model, **options):
    return HuggingFace(ModelSpec("hf", str(model), **options))


@pytest.mark.parametrize("family", ["qwen3_vl", "qwen2_vl", "smolvlm", "internvl", "gemma4", OTHER])
def test_the_count_is_exact_for_images(family, tiny, unprobed, tmp_path):
    requests = group(tmp_path, questions=3)
    with opened(tiny(family)) as backend:
        replies = ask(backend, requests)
    for estimate, reply in zip(provider(tiny(family)).estimate(jobs(requests), None), replies, strict=True):
        assert estimate.input == reply.usage.input
        assert estimate.cached == pytest.approx(reply.usage.cached, rel=0.15)


@pytest.mark.parametrize("native", [False, True])
def test_a_video_is_counted_closely_without_decoding_it(native, tiny, unprobed, tmp_path, monkeypatch):
    requests = [Request((say("user", clip(tmp_path, native=native, stamp="[{time}s]"), "Where?"),), SHORT)]
    with opened(tiny("qwen3_vl")) as backend:
        (reply,) = ask(backend, requests)
    monkeypatch.setattr("egoqa.harness.media.video.read_frames", None)
    assert 0 <= provider(tiny("qwen3_vl")).estimate(jobs(requests), None)[0].input - reply.usage.input <= 2 * 4


def test_the_questions_that_will_not_fit_are_named_before_the_weights_load(data, tmp_path):
    model = tiny_model("qwen3_vl", tmp_path / "model", text={"max_position_embeddings": 65536})
    settings = {"model": f"hf/{model}", "data": data, "max_tokens": 1, "device": "cpu"}
    run = api.run("egocross", out="roomy", **settings)
    lengths = {record.id: run.calls[record.trials[0].call].response.usage.input for record in run.records}
    tiny_model("qwen3_vl", model, text={"max_position_embeddings": max(lengths.values())})
    (said,) = api.estimate("egocross", **settings)["assumptions"]
    run = api.run("egocross", out="tight", watcher=(listener := Listener()), **settings)
    named = re.search(r"status error: (.*)\. To make", said)[1].split("; ")
    assert set(named) == {record.id for record in run.records if record.error} < lengths.keys()
    assert "GB of GPU memory" in said
    assert re.search("will not fit.*runs on CPU", " ".join(listener.notes))


def test_a_model_that_ignores_the_pixel_cap_is_said_to(tiny, data):
    def says(family, **more):
        return (
            "--max-pixels" in api.estimate("egocross", model=f"hf/{tiny(family)}", data=data, **more)["assumptions"][0]
        )

    assert says("gemma3", max_pixels=2000) and not says("qwen3_vl", max_pixels=2000)
    assert not says("gemma3", max_pixels=0) and not says("gemma3")  # these frames are within the default


def test_without_the_model_s_files_the_count_is_rough_and_says_so(data, tiny, monkeypatch):
    found = api.estimate("egocross", model="hf/nobody/Qwen3-VL-absent", data=data)
    assert found["tokens"]["input"] > 0
    assert "four characters to a token, as the hub is out of reach" in found["assumptions"][0]
    monkeypatch.setattr(estimates, "LIBRARIES", ("not_installed",))
    assert (
        "extra is not installed" in api.estimate("egocross", model=f"hf/{tiny('smolvlm')}", data=data)["assumptions"][0]
    )


def test_as_many_groups_go_side_by_side_as_the_card_holds(tiny, tmp_path, monkeypatch):
    from egoqa.harness.models.hf.memory import HEADROOM, weight_bytes

    local = provider(tiny("qwen3_vl"), dtype="float32")
    assert local.groups_at_once() == 1
    usages = local.estimate(jobs([one for seed in (0, 4, 8) for one in group(tmp_path, seed, questions=2)]), None)
    group_bytes = 2 * usages[1].cached * 512  # a prefix, and as much again for its questions
    fixed = HEADROOM + weight_bytes(local._estimates._outline.model, "float32")
    for room, expected in ((0.5, 1), (2.5, 2), (100, 3)):
        monkeypatch.setattr(
            devices, "cards", lambda device, room=room: [devices.Card(fixed + room * group_bytes, (8, 0))]
        )
        assert local.groups_at_once() == expected


def test_an_offline_dry_run_does_not_ask_the_hub(data, tmp_path, monkeypatch):
    from huggingface_hub import constants

    asked = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.send_error(404)

        do_GET = do_HEAD

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{hub.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(estimates, "look_up_commit", look_up_commit)
        settings = {"model": "hf/nobody/Qwen3-VL-absent", "data": data}
        assert api.estimate("egocross", offline=True, **settings)["tokens"]["input"] > 0
        assert not asked
        api.estimate("egocross", **settings)
        hub.shutdown()
    assert asked
