"""Read a model's reply: a choice among options, an open answer, or a judge's verdict."""

from egoqa.harness.parsing.answers import parse_choice, parse_open
from egoqa.harness.parsing.verdict import Verdict, parse_verdict

__all__ = ["Verdict", "parse_choice", "parse_open", "parse_verdict"]
