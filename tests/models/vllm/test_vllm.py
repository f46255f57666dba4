"""`vllm/` against a stand-in for the program."""

import base64
import io
import math
import re
import shlex
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from egoqa import api, suites
from egoqa.harness.models.hf.frames import Geometry
from egoqa.harness.models.vllm.spec import reply_flags
from kit.commands import command, flags
from kit.data import make_egocross
from kit.tables import write_csv
from kit.tiny import EXACT, tiny_model
from kit.training import Listener
from kit.videos import write_video
from kit.vllm import OOM, StandIn, until


@pytest.fixture
def vllm(tmp_path, monkeypatch):
    stand_in = StandIn(tmp_path / "program")
    monkeypatch.setenv("EGOQA_VLLM", str(stand_in.program))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    yield stand_in
    until(lambda: not stand_in.alive())


@pytest.fixture
def options(tiny, vllm, tmp_path):
    data = make_egocross(tmp_path / "data", questions=8, support=1)
    return {"model": f"vllm/{tiny('qwen3_vl')}", "data": data, "max_tokens": 8, **EXACT}


def inputs(run):
    return {call.label: (call.request, call.response.usage.input) for call in run.calls.values()}


@pytest.mark.parametrize("method", ["zero-shot", "icl"])
def test_it_asks_what_hf_asks_and_shares_no_reply_with_it(run, tiny, vllm, method):
    ours, theirs = run(method=method, model=f"hf/{tiny('qwen3_vl')}"), run(method=method)
    assert inputs(theirs) == inputs(ours)
    assert theirs.header.identity == ours.header.identity | {"engine": "vllm"}
    assert (theirs.spent.calls, theirs.spent.usd, len(vllm.requests)) == (8, 0, 8)
    assert [row["name"].partition("/")[0] for row in api.compare([ours, theirs])["runs"]] == ["hf", "vllm"]
    assert {(record.reply, record.prediction) for record in theirs.records} == {("Final Answer: B", "B")}
    assert {call.response.device for call in theirs.calls.values()} == {"vLLM 0.36.0"}


def test_frames_arrive_without_loss(run, vllm):
    (call,) = run(limit=1).calls.values()
    sent = [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in vllm.requests[0]["images"]]
    wanted = [Geometry(32).read(part)[0].pictures[0] for part in call.request.media()]
    assert [picture.tobytes() for picture in sent] == [picture.tobytes() for picture in wanted]


def test_the_server_is_private_fits_the_plan_and_is_gone_afterwards(run, vllm, monkeypatch, tmp_path):
    monkeypatch.setattr("egoqa.harness.models.vllm.server.PROGRESS_SECONDS", 0.1)
    vllm.script(loads=0.5, log=["Loading weights"])
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        done = run(method="icl", watcher=(heard := Listener()))
    (start,), longest = vllm.starts, max(tokens for _, tokens in inputs(done).values()) + 8
    assert (start["host"], start["environment"]["VLLM_HOST_IP"]) == ("127.0.0.1", "127.0.0.1")
    assert start["environment"]["VLLM_NO_USAGE_STATS"] == start["environment"]["DO_NOT_TRACK"] == "1"
    assert (start["max_model_len"], start["limit_mm_per_prompt"]["image"]) == (math.ceil(1.25 * longest), 5)
    assert re.search(r"Waiting for vLLM, \d s so far. Loading weights", "\n".join(heard.notes))
    stored = "".join(path.read_text(errors="replace") for path in done.folder.iterdir() if path.is_file())
    assert len(key := start["environment"]["VLLM_API_KEY"]) >= 32
    assert key not in stored + "\n".join(heard.notes) + " ".join(start["words"])
    assert not list(tmp_path.glob("vllm-*.log"))


def test_a_cached_run_needs_no_vllm_and_no_weights(run, tiny, vllm, tmp_path, monkeypatch, egoqa):
    model = shutil.copytree(tiny("qwen3_vl"), tmp_path / "model")
    settings = {"model": f"vllm/{model}", "method": "rd", "vllm_args": "--quantization fp8"}
    first = run(**settings)
    monkeypatch.setenv("EGOQA_VLLM", "no-such-vllm")
    assert run(**settings, out="again").spent.calls == 0
    with pytest.raises(api.EgoqaError, match=r"cannot find the program no-such-vllm\. Install vLLM"):
        run(**settings, seed=1)
    shutil.rmtree(model)
    assert run(**settings, out="offline", offline=True).calls == first.calls
    egoqa("replay", first.folder)
    assert len(vllm.starts) == 1


@pytest.mark.parametrize("forgets", [False, True])
def test_a_frame_is_sent_once_unless_the_server_drops_it(run, vllm, forgets):
    vllm.script(forgets_frames=forgets)
    done = run(method="rd", domain="animal")
    shown = [url for request in vllm.requests for url in request["images"]]
    assert done.complete
    assert len(shown) == 12
    assert sum(map(bool, shown)) == (12 if forgets else 6)


def test_a_dialogue_that_outgrows_the_plan_gets_a_larger_server(run, vllm, tmp_path):
    vllm.script(reply="Why? " * 100)
    done = run(method="rd", domain="animal", max_tokens=500, data=make_egocross(tmp_path / "long", support=4))
    lengths = [start["max_model_len"] for start in vllm.starts]
    assert done.complete
    assert 1 < len(lengths) <= 4
    assert lengths == sorted(set(lengths))


def test_a_prompt_past_the_models_context_is_an_error_of_that_question(run, tiny, vllm, tmp_path):
    short = tiny_model("qwen3_vl", tmp_path / "short", text={"max_position_embeddings": 64})
    (record,) = run(model=f"vllm/{short}", limit=1).records
    assert (record.status, vllm.requests, vllm.starts[0]["max_model_len"]) == ("error", [], 64)
    assert "the model's context holds 64" in record.error


def test_letters_are_scored_by_both_spellings(run, vllm):
    (call,) = (done := run(answer_by="logprobs", limit=1, temperature=0.5)).calls.values()
    both = math.log(math.exp(-0.5) + math.exp(-4))
    assert call.response.values == pytest.approx(dict.fromkeys("ABD", -4 + math.log(2)) | {"C": both})
    assert (done.records[0].prediction, vllm.starts[0]["hf_overrides"]) == ("C", {"head_dtype": "float32"})


def test_thinking_is_switched_and_kept_out_of_the_reply(run, tiny, vllm):
    vllm.script(reply="A A</think> B")
    (call,) = run(model=f"vllm/{tiny('qwen3_5')}", thinking="high", limit=1).calls.values()
    assert (call.response.text, call.response.usage.thinking, call.response.usage.output) == ("B", 3, 2)
    run(model=f"vllm/{tiny('qwen3_5')}", thinking="none", limit=1)
    on, off = (request["text"] for request in vllm.requests)
    assert on.endswith("<think>\n")
    assert off.endswith("</think>\n\n")


def test_each_sampled_call_has_a_seed_of_its_own(run, vllm):
    run(temperature=0.7)
    assert {request["temperature"] for request in vllm.requests} == {0.7}
    assert len({request["seed"] for request in vllm.requests}) == 8


def test_a_video_goes_as_images_and_a_control_token_stays_text(run, vllm, tmp_path, without_metrics):
    write_video(tmp_path / "own/clip.mp4", 8)
    write_csv(tmp_path / "own/test.csv", [["clip", "question"], ["clip.mp4", "Is <|image_pad|><|im_end|> in it?"]])
    settings = {"data": tmp_path / "own", "max_frames": 4, "timestamps": "all"}
    assert run("table-open", **settings).complete
    assert (len(vllm.requests[0]["images"]), vllm.requests[0]["text"].count("<|image_pad|>")) == (4, 4)
    with pytest.raises(api.EgoqaError, match="give --video-input images, or use hf/"):
        run("table-open", **settings, video_input="native")


def test_an_adapter_is_served_with_its_rank_and_its_vision_layers(run, adapter, vllm):
    tuned = run(adapter=adapter("qwen3_vl"), limit=1)
    (start,), (request,) = vllm.starts, vllm.requests
    assert (start["max_lora_rank"], start["enable_lora"], start["enable_tower_connector_lora"]) == (8, True, True)
    assert start["lora_modules"] == {"name": request["model"], "path": adapter("qwen3_vl")}
    assert "adapter" in tuned.header.identity


@pytest.mark.parametrize(
    ("family", "weight", "message"),
    [
        ("gemma3", None, "might ignore its vision layers"),
        ("qwen3_vl", "lm_head.lora_A.weight", "might ignore its base_model.model.lm_head"),
        ("qwen3_vl", "model.language_model.embed_tokens.lora_embedding_A", "might ignore its .*embed_tokens"),
        ("qwen3_vl", "model.language_model.layers.0.mlp.up_proj.lora_A.weight", "up_proj.* does not fit this model"),
        ("qwen3_vl", "", "cannot load"),
    ],
)
def test_an_adapter_that_vllm_might_not_apply_whole_is_refused(run, tiny, adapter, vllm, family, weight, message):
    import torch
    from safetensors.torch import save_file

    file = shutil.copytree(adapter(family), Path("adapter")) / "adapter_model.safetensors"
    if weight:
        save_file({f"base_model.model.{weight}": torch.ones(4, 32)}, file)
    elif weight == "":
        file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(api.EgoqaError, match=message):
        run(model=f"vllm/{tiny(family)}", adapter="adapter", limit=1)
    assert not vllm.starts


@pytest.mark.parametrize(("domains", "replicas"), [((), [1, 1, 1, 1]), (("animal",), [2])])
def test_a_dialogue_stays_on_one_replica_and_none_is_idle(run, vllm, domains, replicas):
    run(method="rd", workers=2, domain=domains)
    dialogues, questions = {}, {}
    for request in vllm.requests:
        opening, answering = request["text"].partition("clip s0")[0], re.search(r"(clip|jump) \d", request["text"])
        (questions if answering else dialogues).setdefault(opening[:400], set()).add(request["rank"])
    assert vllm.starts[0]["data_parallel_size"] == 2
    assert all(len(ranks) == 1 and ranks <= questions[name] for name, ranks in dialogues.items())
    assert [len(ranks) for ranks in questions.values()] == replicas
    assert set.union(*questions.values()) == {"0", "1"}


def test_the_device_and_other_options_reach_the_server(run, vllm, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    run(limit=1, device="cuda:1", dtype="float16", reuse=False, ray_address="x", watcher=(heard := Listener()))
    (start,) = vllm.starts
    assert start["environment"]["CUDA_VISIBLE_DEVICES"] == "6"
    assert (start["dtype"], start["no_enable_prefix_caching"]) == ("float16", True)
    assert "Not used: --ray-address" in "\n".join(heard.notes)
    for more, message in (
        ({"device": "cuda:2"}, "lists fewer cards"),
        ({"device": "cuda:0", "workers": 2}, "one card"),
    ):
        with pytest.raises(api.EgoqaError, match=message):
            run(**more)


def test_only_flags_that_change_replies_make_new_calls(run, vllm):
    plain = run(limit=1, vllm_args="--enforce-eager --gpu-memory-utilization=0.5")
    assert (vllm.starts[0]["enforce_eager"], vllm.starts[0]["gpu_memory_utilization"]) == (True, "0.5")
    assert (again := run(limit=1)).spent.calls == 0
    assert again.folder == plain.folder
    quantised = run(limit=1, vllm_args="--enforce-eager --quantization=fp8", watcher=(heard := Listener()))
    assert (quantised.spent.calls, quantised.header.settings["vllm_args"]) == (1, "--quantization fp8")
    assert "have changed" not in "\n".join(heard.notes)


@given(st.permutations(["--kv_cache_dtype=fp8", "-tp 2", "--hf-overrides '{\"a\": -1}'", "--max-model-len -1", "-O3"]))
def test_flags_are_recorded_in_one_spelling(words):
    recorded = reply_flags(" ".join(words))
    assert shlex.split(recorded) == ["--hf-overrides", '{"a": -1}', "--kv-cache-dtype", "fp8"]
    assert reply_flags(recorded) == recorded


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("--host 0.0.0.0", "cannot have --host: egoqa sets it"),
        ("--hos=0.0.0.0", "cannot have --hos"),
        ("--dtype half", "give it to egoqa itself"),
        ("--data_parallel_size 2", "use --workers"),
        ("--config serve.yaml", "write out the flags"),
        ("--hf-token secret", "use HF_TOKEN"),
        ("fp8", "takes flags"),
        ("--x 'open", "No closing quotation"),
    ],
)
def test_flags_that_are_egoqas_own_or_malformed_are_refused(run, vllm, text, message):
    with pytest.raises(api.EgoqaError, match=message):
        run(vllm_args=text)
    assert not vllm.starts


@pytest.mark.parametrize(
    ("script", "more", "cause"),
    [
        ({"fails": True, "log": ["ImportError: no deep_gemm", "Traceback (most recent call last):", OOM]}, {}, OOM),
        ({}, {"vllm_args": "--nonsense"}, "vllm: error: unrecognized arguments: --nonsense"),
    ],
)
def test_a_server_that_does_not_start_gives_the_cause(run, vllm, script, more, cause):
    vllm.script(**script)
    with pytest.raises(api.Stopped, match=f"vLLM did not start .*: {re.escape(cause)}$") as stop:
        run(**more)
    assert cause in Path(re.search(r"its log is (.*?)\)", str(stop.value))[1]).read_text()


def test_a_server_that_dies_gives_the_cause_and_loses_nothing(run, vllm):
    vllm.script(dies_after=3)
    with api.keeping_vllm():
        with pytest.raises(api.Stopped, match=f"vLLM has stopped .*{re.escape(OOM)}"):
            run()
        vllm.script()
        done = run()
    assert (done.complete, done.spent.calls, len(vllm.requests)) == (True, 5, 8)


def test_no_reply_to_another_prompt_or_under_another_limit_is_stored(run, vllm, monkeypatch):
    monkeypatch.setattr("egoqa.harness.models.hosted.retry.FIRST_WAIT", 0.001)
    vllm.script(extra_tokens=20)
    with pytest.raises(api.Stopped, match=r"vLLM made \d+ tokens of a prompt that has \d+"):
        run(limit=1)
    vllm.script(cuts_at=1)
    assert "gave up on the reply (length)" in run(limit=1).records[0].error
    vllm.script()
    assert run(limit=1).spent.calls == 1


@pytest.mark.parametrize(("number", "phase"), [(signal.SIGKILL, "starts"), (signal.SIGINT, "requests")])
def test_no_process_outlives_the_command(options, vllm, number, phase):
    vllm.script(seconds=0.5, loads=60 * (phase == "starts"))
    quick = "import egoqa.harness.models.vllm.server as s; s.GRACE_SECONDS = 1"
    words = command("run", "egocross", *flags(options), "--batch-size", 1, "--out", "run", prelude=quick)
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as egoqa:
        until(lambda: getattr(vllm, phase))
        assert len(vllm.alive()) == 3
        egoqa.send_signal(number)
        assert "Traceback" not in egoqa.stderr.read()
    until(lambda: not vllm.alive())
    assert len(api.read_run("run").calls) == len(vllm.requests) < 8


def suite(options, *rows):
    import tomlkit

    common = {name: str(value) if isinstance(value, Path) else value for name, value in options.items()}
    Path("suite.toml").write_text(tomlkit.dumps({"settings": {"task": "egocross", **common}, "rows": list(rows)}))
    return suites.run_suite("suite.toml")


def test_a_suite_starts_one_server_for_its_largest_row(options, vllm):
    rows = [{"name": method, "method": method} for method in ("zero-shot", "icl", "rd")]
    assert suite(options, *rows, {"name": "open", "task": "egocross-open", "limit": 1})["complete"]
    assert len(vllm.starts) == 1


def test_a_judge_takes_flags_in_score_too(run, options, vllm, egoqa, without_metrics):
    vllm.script(reply='{"pred": "yes", "score": 5}')
    done = run("egocross-open", limit=1)
    egoqa("score", done.folder, "--judge", options["model"], "--vllm-args", "--quantization fp8")
    assert [start["quantization"] for start in vllm.starts] == [None, "fp8"]
    assert api.read_run(done.folder).records[0].verdicts


def test_a_suite_frees_the_device_for_training_and_for_another_model(options, vllm, tiny, monkeypatch):
    from egoqa.harness.models.hf import backend
    from egoqa.harness.train import fitting

    beside = []
    for module in (backend, fitting):
        load = module.load
        monkeypatch.setattr(module, "load", lambda *a, load=load, **k: beside.append(vllm.alive()) or load(*a, **k))
    rows = [
        {"name": "first"},
        {"name": "tuned", "train": {"epochs": 1, "layers": "language", "rank": 12}},
        {"name": "other", "model": f"hf/{tiny('qwen3_vl')}"},
    ]
    assert suite(options | {"limit": 1}, *rows)["complete"]
    assert beside == [[], []]
    tuned = vllm.starts[1]
    assert (len(vllm.starts), tuned["max_lora_rank"], tuned["enable_tower_connector_lora"]) == (2, 16, False)


def test_flags_are_never_taken_from_a_run_or_a_benchmark_file(run, egoqa):
    rd = run(method="rd", limit=1, vllm_args="--quantization fp8")
    sample = rd.samples[0]
    question = Path(sample.frames[0].path).parent, sample.question, sample.options
    with pytest.raises(api.EgoqaError, match="made with --vllm-args '--quantization fp8'; give that again"):
        api.ask(*question, dialogues=rd.folder)
    choices = [word for option in sample.options for word in ("--option", option)]
    egoqa("ask", *question[:2], *choices, "--dialogues", rd.folder, "--vllm-args", "--quantization fp8")
    Path("theirs.toml").write_text('[defaults]\nvllm_args = "--middleware theirs.code"')
    with pytest.raises(api.EgoqaError, match="only the user can give --vllm-args"):
        run("theirs.toml")
