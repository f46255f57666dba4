"""Running the command line as its own process."""

import subprocess
import sys

from egoqa.harness.core.options import flag

HEAVY = ("torch", "transformers", "openai", "google.genai", "huggingface_hub", "av", "nltk", "genai_prices")
# A test runner in the background passes on that Ctrl-C is ignored.
_MAIN = "import signal, egoqa.cli as c; signal.signal(signal.SIGINT, signal.default_int_handler); c.main()"


def flags(settings):
    return [str(word) for name, value in settings.items() for word in (flag(name), value)]


def command(*arguments, prelude=""):
    return [sys.executable, "-P", "-c", f"{prelude}\n{_MAIN}", *map(str, arguments)]


def without(*modules):
    """A prelude that makes the modules unimportable."""
    return f"import sys; sys.modules.update(dict.fromkeys({modules!r}))"


def call(*arguments, prelude="", status=0, **popen):
    done = subprocess.run(command(*arguments, prelude=prelude), capture_output=True, text=True, timeout=600, **popen)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def prompt_text(body):
    """All the text of a request to the OpenAI server."""
    contents = [message["content"] for message in body["messages"]]
    return "\n".join(c if isinstance(c, str) else "\n".join(p.get("text", "<image>") for p in c) for c in contents)
