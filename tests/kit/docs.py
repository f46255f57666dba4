"""Reading the examples out of the manual."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
MODEL = "hf/Qwen/Qwen3-VL-4B-Instruct"
SMALL_MODEL = "hf/HuggingFaceTB/SmolVLM2-256M-Video-Instruct"


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(text):
    return [words for line in text.replace("\\\n", " ").splitlines() if (words := shlex.split(line, comments=True))]
