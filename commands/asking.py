"""Asking one question."""

from typing import Any

import click

from egoqa.commands import options


@click.command(cls=options.Command, task="table")
@click.argument("clip", type=click.Path())
@click.argument("question")
@click.option("--option", "choices", multiple=True, metavar="TEXT", help="A choice, if it has any. May be repeated.")
@options.settings("model")
@click.option("--dialogues", type=click.Path(), metavar="RUN", help="First show the model this rd run's dialogue.")
@click.option("--domain", metavar="NAME", help="With --dialogues: the question's domain, if the run has several.")
@click.option("--type", metavar="NAME", help="With --dialogues: its type.  [default: told from the question]")
@options.settings("data", "support_data", "cache", "prompts")
@options.settings("timestamps", "max_frames", "fps", "max_pixels", "resolution")
@options.settings("max_tokens", "temperature", "thinking", "base_url", "api_key_env", "revision", "adapter", "dtype")
@options.settings("device", "vllm_args", "offline", "budget", "yes", "prices")
@options.trust
@click.option("--json", "as_json", is_flag=True, help="Print the question's record, with the whole reply.")
def ask(clip: str, question: str, choices: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Ask one question about a video, an image or a folder of frames.

    With --dialogues RUN, the model first sees the dialogue that a run of --method rd built for this type of question.
    That run's model and settings then replace the defaults.

    \b
    Examples:
      egoqa ask a.mp4 "What is on the table?" --model gemini/gemini-3.8-flash
      egoqa ask a.mp4 "Which hand?" --option left --option right --dialogues RUN
    """
    from egoqa import api
    from egoqa.commands.terminal import Terminal, print_result, print_text, tell

    terminal = Terminal()
    run = api.ask(clip, question, choices, watcher=terminal, **settings)
    (record,), (sample,) = run.records, run.samples
    if as_json:
        print_result(record.to_json(), [], as_json=True)
    elif record.prediction:
        texts = dict(zip(sample.letters, sample.options, strict=True))
        print_text(f"{record.prediction}: {texts[record.prediction]}" if texts else record.prediction)
    if record.support:
        tell(f"Asked behind the dialogue for {record.domain} / {record.grouped_as or record.type}.")
    terminal.tell_spent(run.spent.calls, run.spent.usd)
    if record.status != "answered":
        cause = {"truncated": "was cut off; raise --max-tokens", "blocked": "was blocked by the provider"}
        raise api.EgoqaError(f"the reply {cause.get(record.status, 'gives no clear answer')}: {record.reply!r}")
