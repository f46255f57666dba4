"""`egoqa models`."""

from typing import TYPE_CHECKING, Any

import click

from egoqa.commands import options

if TYPE_CHECKING:
    from egoqa.cache.keys import Json
    from egoqa.harness.report.table import Table

_CACHING = {
    "automatic": "left to the service",
    "context": "context caches",
    "breakpoint": "marked in each request",
    "cache_control": "marked in each request",
}


@click.command("models", cls=options.Command)
@click.argument("name", metavar="[PROVIDER/NAME]", required=False)
@click.option("--check", is_flag=True, help="Ask the model one question about two images, for about a cent.")
@click.option("--same-weights", is_flag=True, help="Keep using its cached replies, though its server seems changed.")
@options.settings("base_url", "api_key_env", "prices", "cache")
@options.output
def models(name: str | None, check: bool, same_weights: bool, style: str, as_json: bool, **settings: Any) -> None:
    """Show hosted models' keys, prices and limits, or try one.

    \b
    Examples:
      egoqa models
      egoqa models gemini/gemini-3.8-flash --check
    """
    from egoqa import api
    from egoqa.commands.terminal import Terminal, print_result, tell

    if (check or same_weights) and not name:
        raise click.UsageError("--check and --same-weights need a model, as in `egoqa models openai/gpt-6-luna`")
    if check and same_weights:
        raise click.UsageError("give --check or --same-weights, not both")
    if name and same_weights:
        api.confirm_same_weights(name, **settings)
        tell(f"The cached replies of {name} will be used with its server as it is now.")
    elif name and check:
        found = api.check_model(name, watcher=Terminal(), **settings)
        print_result(found, [_check_table(found)], style, as_json)
        if not found["images"]:
            raise SystemExit(1)
    else:
        known = api.list_models(name, **settings)
        print_result(known, [_one_table(known) if name else _list_table(known)], style, as_json)


def _list_table(known: "Json") -> "Table":
    from egoqa.harness.report.table import Cell, Table

    def price(model: "Json") -> str:
        rates = model["price"] and model["price"]["standard"][0]
        return f"{rates['input']:g} / {rates['output']:g}" if rates else "unknown"

    rows: list[list[str | Cell]] = [
        [model["model"], "set" if model["key_is_set"] else "not set", price(model), model["shutdown"] or ""]
        for model in known["models"]
    ]
    keys = {model["model"].partition("/")[0]: model["key"] for model in known["models"]}
    notes = [
        "Prices are dollars per million input / output tokens.",
        "Keys: " + ", ".join(f"{provider}/ {key}" for provider, key in keys.items()) + ".",
        "Other names work too, as do ollama/, azure/, hf/ and vllm/. `egoqa models NAME` shows a model's limits.",
        _source(known),
    ]
    return Table("Hosted models", ["Model", "Key", "Price", "Shutdown"], rows, notes)


def _one_table(known: "Json") -> "Table":
    from egoqa.harness.core.options import flag
    from egoqa.harness.report.table import Table

    [model] = known["models"]
    key = f"{model['key']}, which is {'set' if model['key_is_set'] else 'not set'}"
    megabytes = model["request_bytes"] and round(model["request_bytes"] / 1e6)
    facts = {
        "Address": model["address"],
        "Key": key if model["key"] else "none is sent; --api-key-env names one",
        "Price": model["price_text"],
        "Context": _limit(model["context"], "tokens"),
        "Frames in a request": _limit(model["images"], "frames"),
        "Size of a request": _limit(megabytes, "MB"),
        "A 720p frame": f"about {model['frame_tokens']:,} tokens",
        "--thinking": ", ".join(model["thinking"]) or "none",
        "--answer-by logprobs": "yes" if model["logprobs"] else "no",
        "Shared prefixes": _CACHING[model["caching"]],
        "Defaults": " ".join(f"{flag(name)} {value}" for name, value in model["defaults"].items()),
    }
    notes = [*model["remarks"], _source(known)]
    return Table(model["model"], ["Fact", "Value"], [[*fact] for fact in facts.items()], notes)


def _check_table(found: "Json") -> "Table":
    from egoqa.harness.report.table import Table, dollars

    seen = f"shown {' and '.join(found['shown'])}, it said: {found['replies'][0][:200]}"
    results = {
        "Images": (found["images"], seen),
        "Usage": (found["usage"], "token counts came back" if found["usage"] else "costs will show as unknown"),
        "Caching": (found["caching"], "a shared prefix was read" if found["caching"] else "no hit was reported"),
    }
    notes = [f"It answered as {found['answered_as'] or 'no named model'}. Cost: {dollars(found['usd']).text}."]
    rows = [[name, "yes" if works else "no", detail] for name, (works, detail) in results.items()]
    return Table(f"Check of {found['model']}", ["Part", "Works", "Detail"], [[*row] for row in rows], notes)


def _limit(value: int | None, unit: str) -> str:
    return f"up to {value:,} {unit}" if value else "left to the server"


def _source(known: "Json") -> str:
    return f"Limits and dates are from the vendors' documentation on {known['checked']}; $EGOQA_MODELS overrides them."
