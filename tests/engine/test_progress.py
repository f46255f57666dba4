"""The progress of a run counts the calls that the server gets."""

from types import SimpleNamespace

import pytest

from egoqa.commands.terminal import Terminal
from egoqa.harness.core.watcher import Watcher


class Bars(Watcher):
    """Each bar of calls, as its total and how far it got."""

    def __init__(self):
        self.bars, self._bar = [], [0, 0]

    def begin(self, title, total):
        self._bar = [total, 0]
        self.bars += [self._bar] if title == "Calls" else []

    def advance(self, steps=1, title=None):
        self._bar[1] += steps


@pytest.mark.parametrize(
    "settings",
    [{}, {"dialogue_tokens": 300}, {"dialogue_keep": "reflections"}, {"shuffles": 2}, {"split": "support"},
     {"support_size": 1}, {"vote": 2}, {"follow_up_tokens": 8}, {"concurrency": 1}],
    ids=str,
)  # fmt: skip
def test_a_dialogue_counts_its_calls(run, server, settings):
    run(method="rd", watcher=(seen := Bars()), **settings)
    assert seen.bars == [[server.calls, server.calls]]


@pytest.mark.parametrize("again", [{"limit": 8}, {"dialogue_answer_tokens": 50}, {"reflection_tokens": 50}], ids=str)
def test_cached_calls_are_not_counted(run, server, again):
    run(method="rd", limit=2)
    before = server.calls
    run(method="rd", watcher=(seen := Bars()), **again)
    assert seen.bars[-1] == [server.calls - before] * 2


def test_dialogues_are_counted_once_the_model_has_given_the_types(run, server):
    run(method="rd", classify="model", watcher=(seen := Bars()))
    assert seen.bars[-1] == [server.calls] * 2 and {total for total, _ in seen.bars[1:]} == {server.calls}


def test_the_eta_leaves_out_the_start_of_a_server(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr("egoqa.commands.terminal.time", SimpleNamespace(monotonic=lambda: clock[0]))
    terminal = Terminal()
    terminal.begin("Calls", 20)
    for clock[0], steps in ((0, 0), (600, 5), (600, 1), (640, 4)):  # the results of one batch come together
        terminal.advance(steps, "Answers")
    assert capsys.readouterr().err == "Answers: 10 of 20, ETA 80.0 s\n"


def test_text_metrics_are_not_counted_as_calls(run, server):
    run("egocross-open", judge="openai/judge", limit=4, watcher=(seen := Bars()))
    assert {total for total, _ in seen.bars} == {seen.bars[-1][1]} == {server.calls}
