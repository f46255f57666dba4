"""`-h` is short, `--help` is whole, and the defaults that they state are the ones that a run uses."""

import re
import shlex
from pathlib import Path

import click
import pytest

from egoqa import api
from egoqa.cli import cli
from egoqa.harness.core.options import flag
from egoqa.harness.core.settings import Settings
from egoqa.harness.engine.resolving import protocol_of, resolved
from egoqa.harness.models.resolver import provider_for
from egoqa.harness.train.recipe import Recipe, parse_training
from egoqa.tasks import TASKS
from kit.commands import HEAVY, call, without

MODELS = ["hf/Qwen/Qwen3-VL-4B-Instruct", "hf/LanguageBind/Video-LLaVA-7B-hf", "gemini/gemini-3.8-flash"]
WORDS = {"on": [True], "off": [False], "all": ["all", None], "none": ["none", None, 0], "yes": [None], "0": [0, None]}


def walk(command=cli, path=()):
    yield " ".join(path), command
    for name in getattr(command, "commands", ()):
        yield from walk(command.commands[name], (*path, name))


COMMANDS = dict(walk())


@pytest.fixture
def helped(egoqa, monkeypatch):
    """The help in a terminal of 80 columns, of which click leaves two free."""
    monkeypatch.setitem(cli.context_settings, "terminal_width", 78)
    return lambda *words: egoqa(*words).stdout


def entries(text):
    """What the help says about each option, on one line."""
    found = re.findall(r"^  (?:-\w, )?(--[\w-]+)(.*(?:\n {4}.*)*)", text.partition("ptions:\n")[2], re.MULTILINE)
    return {name: " ".join(re.sub(r"(?<=\w-)\n +", "", about).split()) for name, about in found}


def stated(about):
    return next(iter(re.findall(r"\[default: (.*?)\]", about)), None)


def is_value(words, value):
    return words == str(value) or value in WORDS.get(words, ()) or (type(value) is float and words == f"{value:g}")


@pytest.mark.parametrize("name", COMMANDS)
def test_h_is_short_and_help_has_every_option(helped, name):
    short, whole = (helped(*name.split(), option) for option in ("-h", "--help"))
    assert sum(len(line) // 81 + 1 for line in short.splitlines()) < 60
    parameters = COMMANDS[name].get_params(click.Context(COMMANDS[name]))
    options = {max(p.opts, key=len): p for p in parameters if isinstance(p, click.Option) and "--help" not in p.opts}
    assert entries(whole).keys() - {"--help"} == options.keys()
    assert short == whole or f"`egoqa {name} --help` lists all {len(options)} options" in " ".join(short.split())
    assert {key for key, p in options.items() if p.required or key in ("--details", "--json")} <= entries(short).keys()
    assert not re.search(r"\.\.\.$", whole.partition("Commands:")[2], re.MULTILINE)
    assert "Other options" not in whole


@pytest.mark.parametrize("name", [name for name, command in COMMANDS.items() if not hasattr(command, "commands")])
def test_the_examples_parse(helped, name):
    examples = re.findall(rf"^ +egoqa {name}\b(.*)", helped(*name.split(), "-h"), re.MULTILINE)
    assert examples
    for example in examples:
        COMMANDS[name].make_context(name, shlex.split(example))


def test_help_without_a_task_loads_none():
    for words in (["--help"], ["run", "-h"], ["run", "--help"]):
        call(*words, prelude=without(*HEAVY, "egoqa.api", "egoqa.tasks", "msgspec", "rich", "numpy"))


@pytest.mark.parametrize("name", TASKS.built_in)
def test_the_stated_defaults_are_those_of_a_run(helped, name, monkeypatch):
    monkeypatch.setattr("egoqa.harness.engine.resolving.is_clean", lambda task, settings: False)  # it reads the data
    task, bare, own = api.load_task(name), entries(helped("run", "--help")), entries(helped("run", name, "--help"))
    runs = [resolved(task, provider_for(model), Settings(task=name)).values() for model in MODELS]
    for setting in (setting for setting in Settings.declared() if flag(setting) in own):
        local, video_llava, hosted = (values[setting] for values in runs)
        usual, words = Settings.declared()[setting].default, stated(own[flag(setting)]) or ""
        if words.startswith("the model's") or setting == "model":
            continue
        assert local == hosted, f"{flag(setting)} depends on the model"
        assert video_llava == local or f"Video-LLaVA's default is {video_llava}" in own[flag(setting)]
        # Where a setting has no value, the help may say in words what happens instead.
        assert is_value(words, local) or (not local and not words.isdigit() and "task's" not in words), setting
        general = stated(bare[flag(setting)]) or ""
        assert local == usual or general.startswith("the task's"), f"{name} has its own {flag(setting)}"


@pytest.mark.parametrize("name", TASKS.built_in)
def test_the_stated_defaults_are_those_of_a_training(helped, name):
    bare, own = entries(helped("train", "--help")), entries(helped("train", name, "--help"))
    for setting, value in parse_training({}, api.load_task(name).recipe)[1].values().items():
        words, general = (stated(about[flag(setting)]) or "" for about in (own, bare))
        assert is_value(words, value) or (not value and not words.isdigit()), setting
        assert value == Recipe.declared()[setting].default or general.startswith("the task's"), setting


@pytest.mark.parametrize("name", [name for name in TASKS.built_in if api.load_task(name).paper])
def test_a_tasks_help_has_what_its_paper_changes(helped, name):
    task, text = api.load_task(name), " ".join(re.sub(r"-\n +", "-", helped("run", name, "--help")).split())
    for model in MODELS:
        for setting, value in protocol_of(task, provider_for(model), Settings(protocol="paper")).settings.items():
            assert value is None or f"{flag(setting)} {value}" in text


def test_a_users_benchmark_file_has_its_defaults_too(helped):
    Path("mine.toml").write_text('[defaults]\nanswer_by = "logprobs"\nmax_tokens = 7\nshuffle_support = true')
    own = {name: stated(about) for name, about in entries(helped("run", "--limit", 2, "mine.toml", "--help")).items()}
    assert (own["--answer-by"], own["--max-frames"], own["--shuffle-support"]) == ("logprobs", "8", "on")
    assert own["--max-tokens"] == "7"


def test_shell_completion_describes_each_option():
    [found] = COMMANDS["run"].shell_complete(click.Context(COMMANDS["run"]), "--max-f")
    assert (found.value, found.help) == ("--max-frames", Settings.declared()["max_frames"].help)


def test_an_unknown_task_gets_the_general_help(helped):
    assert helped("run", "TASK", "--help") == helped("run", "--help")


def test_commands_without_a_task_state_their_own_defaults(helped):
    assert stated(entries(helped("ask", "--help"))["--max-frames"]) == "8"
    assert stated(entries(helped("data", "check", "--help"))["--split"]) == "all of them"
    assert not stated(entries(helped("data", "clean", "--help"))["--data"])
