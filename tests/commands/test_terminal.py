import json
import os
import pty
import subprocess
import sys
import time
from pathlib import Path

import pytest

from kit.commands import HEAVY, call, command, flags, without
from kit.data import edit
from kit.servers import error

HOSTILE = "[bold red]x[/] :smile: \x1b]0;title\x07\x1b[2J"


def in_terminal(arguments, typed=""):
    """All that the command wrote to a terminal of its own, and its exit status."""
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        arguments, stdin=theirs, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    )
    os.close(theirs)
    os.write(ours, typed.encode())
    output = b""
    try:
        while chunk := os.read(ours, 4096):
            output += chunk
    except OSError:  # how Linux says that the other side has closed
        pass
    os.close(ours)
    return output.decode(), process.wait()


@pytest.mark.parametrize(
    "code", ["from egoqa.cli import cli; cli.get_help(cli.make_context('', ['tasks']))", "from egoqa.api import *"]
)
def test_nothing_heavy_is_imported_up_front(code):
    subprocess.run([sys.executable, "-P", "-c", f"{without(*HEAVY, 'numpy', 'PIL', 'rich')}\n{code}"], check=True)


def test_a_cached_run_imports_no_sdk_and_decodes_nothing(run, options):
    run(method="rd")
    prelude = without(*HEAVY, "PIL.Image")
    assert "0 new calls" in call("run", "egocross", *flags(options), "--method", "rd", prelude=prelude).stderr


def test_piped_output_is_plain_and_fits_80_columns(options, egoqa):
    settings = options | {"model": "openai/gpt-4o-mini", "method": "rd", "by": "type"}
    printed = egoqa("run", "egocross", *flags(settings), "--details").stdout
    assert "Dollars by phase and by domain" in printed
    assert "\x1b" not in printed and "…" not in printed
    assert max(map(len, printed.splitlines())) <= 80


def test_no_color_is_obeyed_in_a_terminal(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    output, status = in_terminal(command("tasks"))
    assert (status, "egocross-open" in output) == (0, True)
    assert not any(f"\x1b[{colour}" in output or f";{colour}m" in output for colour in range(30, 39))


def test_text_from_datasets_and_servers_prints_as_text(options, data, server, egoqa):
    edit(data / "egocross_testbed/egocross_testbed_imgs.json", lambda rows: rows[0].update(primary_category=HOSTILE))
    server.version = HOSTILE
    server.inject(error(400, HOSTILE))
    output = egoqa("run", "egocross", *flags(options), "--by", "category", status=1).output
    assert " ".join(output.split()).count("[bold red]x[/] :smile:") >= 3
    assert "\x1b" not in output and "\x07" not in output


def test_a_costly_run_asks_first_in_a_terminal(options, server):
    Path("prices.json").write_text("\ufeff" + json.dumps({"openai/stand-in": {"input": 1e5, "output": 0}}))
    server.image_tokens = 4  # as estimated, since a yes allows only a little more than the estimate
    arguments = command("run", "egocross", *flags(options), "--prices", "prices.json", "--limit")
    output, status = in_terminal([*arguments, "2"], "n\n")
    assert ("2 new calls will cost about $" in output, status, server.calls) == (True, 1, 0)
    assert "and are stopped at $" in output and in_terminal([*arguments, "2"], "y\n")[1] == 0
    for more in (["4", "--yes"], ["6", "--budget", "9999"]):
        assert "Go on?" not in in_terminal([*arguments, *more])[0]
    assert server.calls == 6


def test_long_work_shows_progress_with_an_eta(options, server):
    server.fault = lambda number, body: time.sleep(0.15)
    output, status = in_terminal(command("run", "egocross", *flags(options), "--concurrency", 1))
    assert (status, "Answers" in output, "ETA" in output) == (0, True, True)


def test_a_missing_extra_names_its_install_command(data, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text('{"model_type": "qwen3_vl"}')
    (tmp_path / "model/model.safetensors").write_text("")
    message = call("run", "egocross", "--model", "hf/model", "--data", data, prelude=without("torch"), status=1).stderr
    assert 'pip install ".[local]"' in message


def test_shell_completion():
    env = os.environ | {"_EGOQA_COMPLETE": "bash_complete", "COMP_WORDS": "egoqa run --times", "COMP_CWORD": "2"}
    assert call(prelude="import sys; sys.argv[0] = 'egoqa'", env=env).stdout == "plain,--timestamps\n"
