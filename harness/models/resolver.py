"""From `provider/name` and a run's settings to one model: its provider, server, key variable and options."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.core.addresses import public_url, without_address
from egoqa.harness.core.model_facts import facts_of
from egoqa.harness.core.options import Need
from egoqa.harness.core.settings import Settings, is_function
from egoqa.harness.models import PROVIDERS
from egoqa.harness.models.base import Provider
from egoqa.harness.models.spec import ModelSpec


def provider_class(model: str) -> type[Provider]:
    if re.search(r"\.py:\w+$", model):
        raise EgoqaError("a function is written module:function, as in mine:answer for mine.py in the current folder")
    if is_function(model):
        from egoqa.harness.models.function import Function

        return Function
    provider, _, name = model.partition("/")
    if not name or ":" in provider:
        shown = re.sub("@.*", "@...", model)  # an address may hold a password
        raise EgoqaError(f"a model is written provider/name, as in hf/Qwen/Qwen3-VL-4B-Instruct, not {shown!r}")
    found = PROVIDERS.load(provider)
    if not (isinstance(found, type) and issubclass(found, Provider)):
        raise EgoqaError(f"the provider {provider} is not a subclass of egoqa.api.Provider")
    if missing := sorted(found.__abstractmethods__):
        raise EgoqaError(f"the provider {provider} ({found.__module__}:{found.__name__}) must define `{missing[0]}`")
    return found


def provider_for(model: str, **options: Any) -> Provider:
    """`model` is `provider/name`; the options are those of `ModelSpec`."""
    kind = provider_class(model)
    if not kind.local and re.search("@.*[/:]", model):
        raise EgoqaError("a model's name cannot hold an address. Use --base-url, or for a judge NAME@http://HOST/v1")
    provider, _, name = model.partition("/")
    usual = {option: Settings.declared()[option].default for option in Settings.needing(Need.PROVIDER)}
    spec = ModelSpec(provider, name, **usual | options)
    if spec.base_url and not spec.base_url.strip().startswith(("http://", "https://")):
        raise EgoqaError("--base-url must start with http:// or https://")
    return kind(spec)


def resolve(
    model: str,
    settings: Settings,
    *,
    candidate: bool = False,
    online: bool = False,
    known: Callable[[ModelSpec], bool] = lambda spec: False,
) -> Provider:
    """The `candidate` is the model that a run is about. Any other is a judge, a reader or a method's helper.

    Another model names its server as `provider/name@URL`. Without a URL it takes --base-url if the candidate has no
    server. Otherwise it shares the candidate's server only if it is the same model or the server lists it, because some
    servers answer to any name with the model that they have. Where the server cannot be asked, `known` says whether the
    model has been used there before.
    """
    name, main = model if candidate else without_address(model), settings.model
    if is_function(name) and not candidate:
        raise EgoqaError(f"{name} is a function, so it can only be --model, and no judge, reader or method's helper")

    def at(url: str | None) -> Provider:
        return provider_for(name, **_options(settings, name, url, candidate))

    if (url := model[len(name) + 1 :]) and not has_server(name):
        raise EgoqaError(f"{name} runs here, so it has no server; leave out its address")
    if url or not (candidate or (has_server(name) and (not has_server(main) or _api(name) == _api(main)))):
        return at(url or None)
    shared = at(settings.base_url)
    if name == main or not has_server(main) or not shared.may_answer_to_any_name:
        return shared
    listed = shared.is_listed() if online else None
    if listed or (listed is None and known(shared.spec)):
        return shared
    usual = at(None)
    elsewhere = usual.spec.address != shared.spec.address
    if elsewhere and facts_of(name).context:
        return usual  # one of the vendor's own models
    if not online or (not elsewhere and listed is None):
        return shared  # only for an estimate, or because the vendor's variable names this server for all models
    raise EgoqaError(
        f"the server at {shared.spec.address} does not list {name}, and might answer for it with {main}. "
        f"Name its server as {name}@URL, even if that is the same one"
    )


def idle_model_settings(settings: Settings, others: Iterable[str]) -> dict[str, str]:
    """The settings that none of a command's models takes, each with the reason. `others` are all but the candidate."""
    shared = {name for name, about in Settings.declared().items() if not about.of_model}
    taken = set(provider_class(settings.model).options if settings.model else ())
    for other in others:
        taken |= provider_class(without_address(other)).options & shared
    reason = f"{_api(settings.model)}/ models do not take that" if settings.model else "no model takes that"
    reason = "a function does not take that" if is_function(settings.model) else reason
    return {name: reason for name in Settings.needing(Need.PROVIDER) if name not in taken}


def usable_keys(settings: Settings, others: Iterable[str]) -> tuple[str, ...]:
    """The values of --api-key-env that one of a command's models would use. `others` are all but the candidate."""
    _key_variables(settings)
    hosted = {name for model in (settings.model, *others) if has_server(name := without_address(model))}
    owners = {value: value.rpartition("=")[0] for value in settings.api_key_env}
    return tuple(value for value, owner in owners.items() if owner in hosted or (not owner and settings.base_url))


def has_server(model: str) -> bool:
    """Whether --base-url means this model's server. A predictions file has no model, and so no server."""
    return bool(model) and not provider_class(model).local


def require_one_api(models: Iterable[str]) -> None:
    """For the models that would take --base-url. A server speaks one provider's protocol."""
    if len(apis := {_api(model) for model in models if has_server(model)}) > 1:
        raise EgoqaError(f"--base-url would serve both {' and '.join(sorted(apis))} models; give each its own")


def _api(model: str) -> str:
    return model.partition("/")[0]


def _options(settings: Settings, model: str, url: str | None, candidate: bool) -> Json:
    """The values of a `ModelSpec`. Those that choose the candidate's weights or decoding go to no other model."""
    values, variables = settings.values(), _key_variables(settings)
    options = {name: values[name] for name in ("protocol", "revision", *Settings.needing(Need.PROVIDER))}
    options |= {name: None for name in options if Settings.declared()[name].of_model and not candidate}
    at_base_url = url and settings.base_url and public_url(url) == public_url(settings.base_url)
    key = variables.get(model) or (variables.get("") if at_base_url else None)
    return options | {"base_url": url, "api_key_env": key, "function": settings.function if candidate else None}


def _key_variables(settings: Settings) -> dict[str, str]:
    """By model, and under "" the one for --base-url."""
    variables: dict[str, str] = {}
    for value in settings.api_key_env:
        model, _, variable = value.rpartition("=")
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z_][a-z0-9_]{0,19}", variable):  # a key by mistake is not shown
            raise EgoqaError("--api-key-env takes the name of an environment variable, as in MY_KEY, and not the key")
        if variables.setdefault(model, variable) != variable:
            raise EgoqaError(f"--api-key-env is given twice for {model or '--base-url'}")
    return variables
