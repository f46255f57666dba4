"""A method is its code and its options together."""

import json
import shutil
import subprocess
import sys
from importlib import invalidate_caches
from pathlib import Path

import pytest

from egoqa import api, suites
from egoqa.harness.methods.code import code_of
from egoqa.harness.methods.options import make_method

METHOD = """
from egoqa.api import Answer, Method
{top}

class Mine(Method):
    def request(self, prefix, sample, prompts):
        yield prompts.request(prefix.messages, prompts.question(sample))
        {inside}
        return Answer(LETTER)
"""
IMPORTS = {
    "at the top": ("from labkit.rules import LETTER", "pass"),
    "in a function": ("", "from labkit.rules import LETTER"),
    "through a relative import": ("from labkit import front", "LETTER = front.LETTER"),
    "by name": ("import importlib", "LETTER = importlib.import_module('labkit.rules').LETTER"),
}


def forget():
    for name in [name for name in sys.modules if name.partition(".")[0] in ("lab_method", "labkit")]:
        del sys.modules[name]
    invalidate_caches()


def write(letter, imports="at the top"):
    """The method, and a helper with the letter that it answers. The next run imports them anew."""
    top, inside = IMPORTS[imports]
    Path("lab_method.py").write_text(METHOD.format(top=top, inside=inside))
    Path("labkit").mkdir(exist_ok=True)
    Path("labkit/front.py").write_text("from .rules import LETTER\n")
    Path("labkit/rules.py").write_text(f"import numpy\nLETTER = {letter!r}\n")
    forget()


@pytest.fixture(autouse=True)
def own_modules(importing):
    yield
    forget()


@pytest.fixture
def mine(run):
    return lambda **settings: run(method="lab_method:Mine", limit=2, **settings)


def rows(*runs):
    found = api.compare(runs)
    return len(found["folded"] or found["runs"])


@pytest.mark.parametrize("imports", IMPORTS)
def test_a_changed_helper_makes_another_run_from_the_same_calls(mine, imports):
    write("A", imports)
    first, other_seed = mine(), mine(seed=1)
    write("B", imports)
    second = mine()
    assert (second.folder != first.folder, second.spent.calls) == (True, 0)
    assert api.read_run(first.folder).records == first.records
    assert (rows(first, other_seed), rows(second, other_seed)) == (1, 2)
    with pytest.raises(api.EgoqaError, match=r"code has changed, in labkit\.rules"):
        mine(out=first.folder)


def test_libraries_and_unrelated_files_do_not_count(mine):
    write("A")
    first = mine()
    Path("labkit/unused.py").write_text("X = 1")
    forget()
    assert (mine().folder, sorted(first.header.method_code)) == (first.folder, ["lab_method", "labkit.rules"])


def test_an_edit_counts_only_once_it_is_imported(mine):
    write("A")
    first = mine()
    Path("labkit/rules.py").write_text("LETTER = 'B'")
    assert mine().folder == first.folder
    forget()
    assert mine().folder != first.folder


def test_a_method_behind_a_route_counts(run):
    routes = {"routes": {"default": {"method": "lab_method:Mine"}}}
    write("A")
    first = run(method="route", method_option=routes, limit=1)
    write("B")
    assert run(method="route", method_option=routes, limit=1).folder != first.folder


def test_in_a_script_only_what_the_method_uses_counts(options):
    def folder(letter, seed, budget):
        script = METHOD.format(top=f"def chosen():\n    return {letter!r}", inside="LETTER = self.letter")
        script = script.replace("class Mine", "import dataclasses\n@dataclasses.dataclass\nclass Mine")
        script += "    tags: list[str] = dataclasses.field(default_factory=list)\n"
        script += "    letter = property(lambda self: chosen() if 'a' in {'a', 'b', 'c'} else None)\n"
        settings = {name: str(value) for name, value in options.items()} | {"seed": seed, "concurrency": budget}
        script += f"from egoqa import api\nprint(api.run('egocross', method=Mine(), limit=1, **{settings}).folder)"
        Path("script.py").write_text(script)
        return subprocess.run([sys.executable, "script.py"], check=True, capture_output=True, text=True).stdout.strip()

    first, other_seed, changed = folder("A", 0, 1), folder("A", 1, 2), folder("B", 0, 1)
    assert (rows(first, other_seed), rows(changed, other_seed)) == (1, 2)


def test_a_class_without_a_file_counts_by_what_it_does(run):
    def folder(letter):
        cell = {"__name__": "builtins"}
        exec(METHOD.format(top=f"LETTER = {letter!r}", inside="pass"), cell)
        return run(method=cell["Mine"](), limit=1).folder

    assert folder("A") == folder("A") != folder("B")


def test_a_suite_keeps_the_runs_of_earlier_code(options):
    Path("suite.toml").write_text(
        'title = "Mine"\n[[rows]]\nname = "mine"\ntask = "egocross"\nmodel = "openai/stand-in"\n'
        'method = "lab_method:Mine"\nlimit = 1\n'
    )
    for letter in "AB":
        write(letter)
        suites.run_suite("suite.toml", out="all", **{k: v for k, v in options.items() if k != "model"})
    assert sorted(api.read_run(path.parent).records[0].prediction for path in Path("all").rglob("run.json")) == [*"AB"]


def test_a_released_run_goes_on_only_with_code_that_decides_as_it_did():
    recordings = Path(__file__).parents[1] / "recordings"
    shutil.copytree(recordings / "format-1-plugins/runs/notes", "notes")
    source = (recordings / "format-1-plugins/notes_method.py").read_text()
    source += "\n    def request(self, prefix, sample, prompts):\n"
    source += "        yield super().request(prefix, sample, prompts)\n        return Answer('A')\n"
    Path("notes_method.py").write_text(f"from egoqa.api import Answer\n{source}")
    settings = {"model": "openai/stand-in", "revision": "v1", "domain": "animal", "offline": True, "out": "notes"}
    try:
        with pytest.raises(api.EgoqaError, match="was answered in another way"):
            api.run("egocross", data=recordings / "format-1/data", method="notes_method:Notes", **settings)
    finally:
        del sys.modules["notes_method"]


def test_released_seeds_are_told_apart_by_the_digests_that_they_have(mine):
    for seed, comment in enumerate(["", "", "# changed"]):
        write("A")
        Path("lab_method.py").write_text(Path("lab_method.py").read_text() + comment)
        mine(seed=seed, out=f"run{seed}")
        header = json.loads(Path(f"run{seed}/run.json").read_text())
        released = header | {"plugins": {"lab_method": header["method_code"]["lab_method"]}}
        del released["method_code"]
        Path(f"run{seed}/run.json").write_text(json.dumps(released))
    assert (rows("run0", "run1"), rows("run0", "run2")) == (1, 2)


@pytest.mark.parametrize(
    "top",
    [
        "import argparse\nargs = argparse.Namespace(letter={letter!r}, seed={seed})\nchosen = lambda: args.letter",
        "from string import Template\ntext = Template({letter!r})\nchosen = lambda: text.substitute()",
        "loop = [{letter!r}]\nloop.append(loop)\nchosen = lambda: loop[0]",
        "def make():\n    return lambda: {letter!r} or unset\n    unset = 1\nchosen = make()",
    ],
)
def test_a_script_counts_with_the_values_that_its_method_reads(run, top):
    def code(letter, seed):
        cell = {"__name__": "builtins"}
        exec(METHOD.format(top=top.format(letter=letter, seed=seed), inside="LETTER = chosen()"), cell)
        return run(method=cell["Mine"](), limit=1).header.method_code

    assert code("A", 0) == code("A", 1) != code("B", 0)


def test_a_module_that_is_imported_by_a_relative_name_counts(tmp_path, monkeypatch):
    (inner := tmp_path / "labkit/inner").mkdir(parents=True)
    (inner / "__init__.py").touch()
    (inner.parent / "rules.py").write_text("LETTER = 'A'")
    late = "def late():\n    return import_module('..rules', __package__), import_module('.', __package__)"
    (inner / "method.py").write_text(f"from egoqa.api import Method\nclass Mine(Method): ...\n{late}")
    monkeypatch.syspath_prepend(tmp_path)
    found = code_of(make_method("labkit.inner.method:Mine", ()))
    assert [*found] == ["labkit.inner", "labkit.inner.method", "labkit.rules"]
