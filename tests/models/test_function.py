"""A user's function as the model."""

import json
import os
import subprocess
import sys
from functools import partial
from importlib import invalidate_caches
from pathlib import Path
from types import ModuleType

import pytest

from egoqa import api, suites
from egoqa.harness.core.snapshot import Snapshot
from kit.data import make_egocross
from kit.videos import numbered, write_video

PLAIN = "def answer(messages):\n    return 'Final Answer: A'\n"


def forget():
    for name in ("mine", "helper"):
        sys.modules.pop(name, None)
    invalidate_caches()


def write(source=PLAIN, name="mine"):
    Path(f"{name}.py").write_text(source)
    forget()


def defined(source):
    """The variables of a notebook after this cell."""
    exec(source, cell := {"__name__": "__main__"})
    return cell


@pytest.fixture(autouse=True)
def own_modules(importing):
    yield
    forget()


@pytest.fixture
def run(data):
    usual = {"data": data, "revision": "v1", "limit": 2}
    return lambda model="mine:answer", **settings: api.run("egocross", model=model, **usual | settings)


@pytest.fixture
def command(egoqa, data):
    usual = "run", "egocross", "--data", data, "--model", "mine:answer", "--revision", "v1", "--limit", 3
    return lambda *more, **status: egoqa(*usual, *more, **status)


def test_the_function_of_the_manual_runs_and_replays(follow, monkeypatch):
    library = ModuleType("transformers")
    library.pipeline = lambda *names: lambda text, max_new_tokens, **more: [{"generated_text": f"B {max_new_tokens}"}]
    monkeypatch.setitem(sys.modules, "transformers", library)
    follow("extending.md", only="runs/mine")
    assert len(Path("mine.py").read_text().splitlines()) < 10
    assert [call.response.text for call in api.read_run("runs/mine").calls.values()] == ["B 64"] * 2
    assert api.replay("runs/mine").ok


def test_it_gets_its_own_copy_of_sized_frames_in_the_chat_form(run, tmp_path):
    def answer(messages):
        pictures = [part["image"] for turn in messages for part in turn["content"] if part["type"] == "image"]
        roles, last = [turn["role"] for turn in messages], messages[-1]["content"][-1]
        facts = [roles, sorted(last), sorted({p.size for p in pictures}), all(p.getbbox() for p in pictures)]
        for picture in pictures:
            picture.paste(0, (0, 0, *picture.size))
        messages.clear()
        return json.dumps(facts)

    large = make_egocross(tmp_path / "large", size=(640, 480))
    made = run(answer, data=large, method="icl", support_size=1, max_pixels=80 * 60, limit=8, follow_up_tokens=0)
    wanted = [["system", "user", "assistant", "user"], ["text", "type"], [[80, 60]], True]
    assert [json.loads(call.response.text) for call in made.calls.values()] == [wanted] * 8


def test_a_video_can_be_asked_about():
    write_video(Path("clip.mp4"), [numbered(n) for n in range(20)])
    count = defined("f = lambda messages: str(sum('image' in part for part in messages[-1]['content']))")["f"]
    assert api.ask("clip.mp4", "How many?", model=count, revision="v1", max_frames=3).records[0].prediction == "3"


def test_decoding_reaches_the_parameters_that_it_has(run):
    cell = defined(
        "from functools import partial\n"
        "def answer(messages, max_tokens, temperature=0.5, seed=0):\n"
        "    return f'A {max_tokens} {temperature} {seed}'\n"
        "warm = partial(answer, temperature=0.9)"
    )

    def replies(name, **settings):
        made = run(cell[name], follow_up_tokens=0, **settings)
        return [call.response.text.split()[1:] for call in made.calls.values()]

    usual, given = replies("answer"), replies("answer", max_tokens=7, temperature=1, seed=1)
    assert [found[0][:2] for found in (usual, given, replies("warm"))] == [
        ["1024", "0.5"],
        ["7", "1.0"],
        ["1024", "0.9"],
    ]
    assert len({int(reply[2]) for reply in [*usual, *replies("answer", seed=1)] if int(reply[2]) < 2**32}) == 4


def test_a_seed_in_a_partial_changes_the_seeds(run):
    made = [run(partial(lambda messages, seed: f"A {seed}", seed=seed), follow_up_tokens=0) for seed in (0, 1)]
    assert len({call.response.text for one in made for call in one.calls.values()}) == 4


@pytest.mark.parametrize("name", ["mine.py:answer", "./mine.py:answer", "path/to/mine.py:answer"])
def test_a_file_in_place_of_a_module_is_explained(command, name):
    write()
    assert "as in mine:answer for mine.py" in command("--model", name, status=1).output


def test_what_it_cannot_take_is_named_or_refused(command):
    write()
    for more in ([], ["--dry-run"]):
        shown = " ".join(command("--temperature", 1, "--device", "cpu", *more).output.split())
        assert "--device (a function does not take that)" in shown
        assert "no such parameter: max_tokens, temperature, seed" in shown
    assert "gives no log-probabilities" in command("--answer-by", "logprobs", status=1).output
    assert "can only be --model" in command("--reader", "mine:answer", status=1).output
    assert "needs --revision" in command("--revision", "", status=1).output


def test_json_is_clean_and_tokens_are_unknown_but_free(command):
    write("print('loading')\ndef answer(messages):\n    print('thinking')\n    return 'A'")
    estimate, result = json.loads(command("--dry-run", "--json").stdout), command("--json")
    assert (estimate["new_calls"], estimate["new_usd"], estimate["tokens"]["input"]) == (3, 0, None)
    summary = json.loads(result.stdout)
    assert (summary["usd"], summary["tokens"]["input"], result.stderr.count("thinking")) == (0, None, 3)
    assert api.cache_info()["by_model"]["mine:answer"]["usd"] == 0


@pytest.mark.parametrize(
    ("third", "message"),
    [
        ("1 / 0", "mine.py, line 5, in answer: ZeroDivisionError"),
        ("exit(0)", "mine.py, line 5, in answer: SystemExit: 0"),
        ("None", "mine.py, line 3: `answer` must return text"),
    ],
)
def test_a_mistake_is_located_and_loses_nothing(command, run, third, message):
    write(f"calls = []\n\ndef answer(messages):\n    calls.append(1)\n    return 'A' if len(calls) < 3 else {third}")
    assert message in command(status=1).output
    forget()
    assert run(limit=3).spent.calls == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def answer(messages, frames): ...", "line 1: `answer` cannot be called with the messages alone"),
        ("class answer: ...", "must be a Python function"),
        ("answer = 3", "must be a Python function"),
        ("", "cannot load the model mine:answer"),
    ],
)
def test_what_is_no_model_is_refused(command, source, message):
    write(source)
    assert message in command(status=1).output


@pytest.mark.parametrize("name", ["hf/./a:b", "ollama/qwen3-vl:8b", "qwen3-vl:8b"])
def test_other_names_with_a_colon_are_no_functions(egoqa, data, name):
    result = egoqa("run", "egocross", "--data", data, "--model", name, "--offline", status=1)
    assert "function" not in result.output.replace(str(data), "")


SETTINGS = {
    "lambdas": "make = lambda x: [lambda m: 'A', lambda m: 'B'][x]",
    "closures": "make = lambda x: lambda m: 'AB'[x]",
    "defaults": "make = lambda x: lambda m, x=x: 'AB'[x]",
    "partials": "import functools, numpy\nmake = lambda x: functools.partial(lambda m, x: 'AB'[x], x=numpy.int64(x))",
    "a global": "def make(x):\n    global X\n    X = x\n    return lambda m: 'AB'[X]",
    "a helper's variable": "import helper\ndef make(x):\n    helper.X = x\n    return lambda m: 'AB'[helper.X]",
    "a called helper's variable": "import helper\nexec('def make(x): helper.X = x; return lambda m: helper.letter()')",
    "decorators": """
import functools
def plain(m): ...
make = lambda x: functools.wraps(plain)(lambda m: 'AB'[x])""",
    "bound methods": """
import argparse
class Model:
    def __init__(self, x): self.config, self.me = argparse.Namespace(x=x), self
    def answer(self, m): return 'AB'[self.config.x]
make = lambda x: Model(x).answer""",
    "callable objects": """
import string
class Model:
    def __init__(self, x): self.text = string.Template('AB'[x])
    def __call__(self, m): return self.text.substitute()
make = Model""",
}


@pytest.mark.parametrize("kind", SETTINGS)
def test_functions_share_replies_only_if_they_are_alike(run, kind):
    write("X = 0\nletter = lambda: 'AB'[X]", "helper")
    sys.path.append(".")
    made = [run(defined(SETTINGS[kind])["make"](x)) for x in (0, 1, 0)]
    assert [(one.records[0].prediction, one.spent.calls) for one in made] == [("A", 2), ("B", 2), ("A", 0)]


@pytest.mark.parametrize(
    ("library", "value"),
    [
        ("numpy", "numpy.arange(5000) == 2500 + x"),
        ("torch", "(torch.arange(5000) == 2500 + x).bfloat16()"),
        ("PIL.Image", "PIL.Image.new('L', (4, 4), x)"),
        ("random", "random.Random(x)"),
        ("numpy", "numpy.random.default_rng(x)"),
        ("numpy", "numpy.random.RandomState(x)"),
        ("argparse", "argparse.Namespace(prompt=lambda: x)"),
        ("jinja2", "jinja2.Template(str(x))"),
        ("string", "str(x).format"),
    ],
)
def test_a_setting_counts_where_its_repr_hides_it(library, value):
    pytest.importorskip(library)
    make = defined(f"import {library}\nmake = lambda x: lambda m, value={value}: value")["make"]
    first, second, third = (Snapshot(make(x), "__main__").digest() for x in (0, 1, 0))
    assert first == third != second


STARTED = """
import dataclasses, time
from random import choice
from numpy.random import shuffle
from egoqa.harness.core.snapshot import Snapshot

Config = dataclasses.make_dataclass("Config", ["layers"])
Config.__module__ = "json"  # a library's, like peft's LoraConfig
CONFIG, START = Config(set("abcdefgh")), time.time()
print(Snapshot(lambda messages: (CONFIG, START, choice, shuffle), "__main__").digest())
"""


def test_timers_and_the_order_of_a_set_do_not_make_another_model():
    write(STARTED, "script")
    found = {
        subprocess.check_output([sys.executable, "script.py"], env=os.environ | {"PYTHONHASHSEED": n}) for n in "12"
    }
    assert len(found) == 1


def test_a_compiled_module_does_not_count_by_its_address():
    torch = pytest.importorskip("torch")
    nets = [torch.compile(torch.nn.Linear(2, 1)) for _ in range(2)]
    assert len({Snapshot(net, "__main__").digest() for net in nets}) == 1


def test_a_torch_module_counts_by_its_layers_and_the_revision_by_its_weights(run):
    pytest.importorskip("torch")
    net = defined(
        "import torch\nclass Net(torch.nn.Module):\n"
        "    def __init__(self, width):\n        super().__init__()\n        self.layer = torch.nn.Linear(width, 1)\n"
        "    def forward(self, messages, max_tokens=5):\n        return f'Final Answer: A ({max_tokens})'"
    )["Net"]
    made = [run(net(2)), run(net(2)), run(net(3)), run(net(2).half()), run(net(2), revision="v2")]
    assert [one.spent.calls for one in made] == [2, 0, 2, 2, 2]
    assert made[0].header.settings["max_tokens"] == 5


def test_an_edited_helper_makes_another_model_and_a_name_is_its_object(run):
    write("def answer(messages):\n    from helper import LETTER\n    return LETTER")
    write("LETTER = 'A'", "helper")
    first = run()
    assert (run(sys.modules["mine"].answer).folder, run(offline=True).folder) == (first.folder, first.folder)
    write("LETTER = 'B'", "helper")
    assert run().records[0].prediction == "B"
    with pytest.raises(api.EgoqaError, match="code or server differ"):
        run(out=first.folder)


LAZY = """
import collections, functools, os
from egoqa import api

MODEL, CALLS, LOADED, TIMES, WORDS = None, 0, {}, collections.deque(), {"one", "two", "three"}

class Model:
    @functools.cached_property
    def weights(self): return os.getpid()

    def answer(self, messages, letter):
        global MODEL, CALLS
        MODEL, CALLS = MODEL or Model(), CALLS + len(WORDS)
        TIMES.append(LOADED.setdefault("weights", self.weights))
        return letter

model = Model()
for letter in "ABA":
    function = functools.partial(model.answer, letter=letter)
    print(api.run("egocross", model=function, revision="v1", data="data", limit=2).spent.calls)
"""


def test_what_it_fills_in_itself_costs_no_calls_in_this_process_or_the_next(data):
    write(LAZY, "script")
    calls = [subprocess.run([sys.executable, "script.py"], check=True, capture_output=True).stdout for _ in range(2)]
    assert [list(map(int, text.split())) for text in calls] == [[2, 2, 0], [0, 0, 0]]


def test_a_saved_run_or_a_benchmark_file_imports_nothing(run, data, egoqa):
    write()
    rd = run(method="rd", out="rd")
    for method in ("zero-shot", "icl"):
        run(method=method, split="support", out=method, limit=None)
    forget()
    for words in ("replay rd", "score rd", "compare zero-shot icl", "view rd --out page.html", "tune zero-shot icl"):
        egoqa(*words.split())
    sample = rd.samples[0]
    question = Path(sample.frames[0].path).parent, sample.question, sample.options
    place = {"dialogues": "rd", "domain": sample.domain, "type": rd.records[0].type}
    with pytest.raises(api.EgoqaError, match="pass --trust mine:answer"):
        api.ask(*question, **place)
    Path("test.csv").write_text(f"clip,question,A,B,answer\n{question[0]},Which?,one,two,A\n")
    for defaults, model in [("model", None), ("reader", "openai/unasked")]:
        Path("theirs.toml").write_text(f'[defaults]\n{defaults} = "mine:answer"\nrevision = "v1"')
        with pytest.raises(api.EgoqaError, match="function"):
            api.estimate("theirs.toml", data="test.csv", model=model)
    assert "mine" not in sys.modules
    assert api.ask(*question, **place, trust=["mine:answer"]).records[0].prediction == "A"


def test_a_suite_and_a_preview_take_it(data, egoqa):
    write()
    Path("suite.toml").write_text(
        '[settings]\ntask = "egocross"\nmodel = "mine:answer"\nrevision = "v1"\nmethod = ["zero-shot", "rd"]\nlimit = 1'
    )
    assert "unknown" in egoqa("suite", "suite.toml", "--data", data, "--dry-run").stdout
    suites.run_suite("suite.toml", data=data, out="all")
    made = [api.read_run(path.parent) for path in Path("all").rglob("run.json")]
    assert [one.records[0].prediction for one in made] == ["A", "A"]
    sample = made[0].samples[0]
    assert sample.question in api.preview("egocross", sample.id, model=lambda messages: "", revision="v1", data=data)
