"""Fine-tuning."""

from typing import Any

import click

from egoqa.commands import options
from egoqa.harness.core.options import flag
from egoqa.harness.train.recipe import SETTINGS, Recipe

_OWN_HELP = ("model", "out", "split")


@click.command(cls=options.Command)
@click.argument("task")
@click.option("--model", required=True, metavar="hf/NAME", help="The model to start from: a hub name or a folder.")
@click.option("--out", required=True, type=click.Path(), metavar="DIR", help="The folder for the adapter or model.")
@click.option("--split", metavar="TEXT", help="support, train or val; never test.  [default: the task's support set]")
@options.settings(*SETTINGS, without=_OWN_HELP)
@options.settings(of=Recipe)
@click.option("--dry-run", is_flag=True, help="Only check the data and settings, and show the training's plan.")
@options.output
def train(task: str, dry_run: bool, style: str, as_json: bool, **settings: Any) -> None:
    """Fine-tune a local model on a task's labelled examples, or resume.

    \b
    Example:
      egoqa train egocross --model hf/Qwen/Qwen3-VL-4B-Instruct --out adapter
    """
    from egoqa import api
    from egoqa.commands.terminal import Terminal, print_result, tell
    from egoqa.harness.report.table import Cells, Table
    from egoqa.harness.train import processes

    if dry_run:
        plan = api.check_training(task, watcher=Terminal(), **settings)
        state = {"new": "is new", "unfinished": "has a training to resume", "finished": "already holds this training"}
        chosen = {flag(name): value for name, value in (plan["recipe"] | plan["settings"]).items()}
        facts = {"Model": plan["base_model"], "Questions": f"{plan['questions']:,}", "Steps": f"{plan['steps']:,}"}
        rows: list[Cells] = [
            [name, words] for name, value in (facts | chosen).items() if (words := options.in_words(value))
        ]
        notes = [*plan["remarks"], f"The folder {settings['out']} {state[plan['state']]}. Nothing was trained."]
        table = Table(f"Training plan for {plan['task']}", ["Setting", "Value"], rows, notes)
        print_result(plan, [table], style, as_json)
        return
    if as_json or style != "text":
        raise click.UsageError("--json and --format need --dry-run")
    folder = api.train(task, watcher=Terminal(), **settings)
    if processes.rank() == 0:
        tell(f"Evaluate it with `egoqa run {task} --model {settings['model']} --adapter {folder} ...`")
