"""Making a method from its name and options, and describing one so that a run can record it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import MISSING, fields, is_dataclass, replace
from inspect import signature
from typing import Any, Self, cast, get_type_hints

from egoqa.cache.keys import Json
from egoqa.errors import EgoqaError
from egoqa.harness.core.addresses import recorded_names, without_passwords
from egoqa.harness.core.files import read_table, user_path
from egoqa.harness.core.options import assignment
from egoqa.harness.core.plugins import Trust, note_user_code
from egoqa.harness.methods import METHODS
from egoqa.harness.methods.base import Method

Loader = Callable[[str], Any]


class TableOption(ABC):
    """The type of an option that is given as a file or as a JSON table. The run records its content."""

    @classmethod
    @abstractmethod
    def parse(cls, table: Json, origin: str, load: Loader) -> Self: ...

    @abstractmethod
    def to_json(self) -> Json: ...


def make_method(
    name: str, options: Sequence[str], load: Loader | None = None, instance: Method | None = None, trust: Trust = ()
) -> Method:
    """`options` are NAME=VALUE. `trust` has the code that a file among them may name.

    Give `load` where the name and options were read from a file: it finds the class that a name stands for, and no
    option is then taken as a path.
    """
    found = instance or (load or METHODS.load)(name)
    kind = found if isinstance(found, type) else type(found)
    if not issubclass(kind, Method):
        raise EgoqaError(f"{name} is not an egoqa.api.Method")
    types, values = _option_types(kind), {}
    for option in options:
        key, equals, text = option.partition("=")
        if not equals:
            raise EgoqaError(f"--method-option is written NAME=VALUE, not {option!r}")
        if (key := key.strip().replace("-", "_")) not in types:
            known = f"choose from {', '.join(types)}" if types else "it has none"
            known += "; only the fields of a @dataclass are options" * (hasattr(kind, key) and not is_dataclass(kind))
            raise EgoqaError(f"the method {name} has no option {key!r}; {known}")
        if key in values:
            raise EgoqaError(f"the option {key} of the method {name} is given twice")
        values[key] = _value(text, types[key], f"the option {key} of the method {name}", load, trust)
    method: Method
    if found is not kind:
        method = replace(cast(Any, found), **values) if values else found
    elif missing := [key for key in _required(kind) if key not in values]:
        raise EgoqaError(f"the method {name} needs --method-option {missing[0]}=VALUE")
    else:
        try:
            signature(kind).bind(**values)
        except TypeError as error:
            raise EgoqaError(f"cannot make the method {name} ({error}); a dataclass's fields become options") from None
        method = kind(**values)
    return method


def name_of(method: Method) -> str:
    """The name under which a run records a method that was passed as an instance."""
    kind = type(method)
    note_user_code(kind.__module__)
    if vars(method) and not is_dataclass(kind):
        raise EgoqaError(f"make {kind.__name__} a dataclass, so that the run can record the options that it was given")
    target = f"{kind.__module__}:{kind.__name__}"
    return next((name for name, built_in in METHODS.built_in.items() if built_in == target), target)


def options_of(method: Method) -> tuple[str, ...]:
    """Every option as NAME=VALUE, defaults included, so that a later change of a default does not change the run."""
    return tuple(assignment(name, value) for name, value in plain_options(method).items())


def plain_options(method: Method) -> Json:
    plain: Json = {}
    for name in _option_types(type(method)):
        from pydantic_core import PydanticSerializationError, to_jsonable_python

        if isinstance(value := getattr(method, name), Method):
            plain[name] = {"method": name_of(value), **plain_options(value)}
        elif isinstance(value, TableOption):
            plain[name] = value.to_json()
        else:
            try:
                plain[name] = to_jsonable_python(sorted(value) if isinstance(value, set | frozenset) else value)
            except PydanticSerializationError:
                where = f"the field {name} of {type(method).__name__}"
                raise EgoqaError(f"{where} cannot be saved as JSON; if it is no option, give it init=False") from None
    # As text, because a model can be named anywhere in a list, a table or a longer string.
    text, names = json.dumps(plain), recorded_names(method.models())
    for model in sorted(names, key=len, reverse=True):
        text = text.replace(json.dumps(model)[1:-1], json.dumps(names[model])[1:-1])
    return dict(json.loads(without_passwords(text)))


def _option_types(kind: type) -> dict[str, Any]:
    if not is_dataclass(kind):
        return {}
    try:
        hints = get_type_hints(kind, include_extras=True)
    except NameError as error:
        raise EgoqaError(f"cannot read the types of the fields of {kind.__module__}:{kind.__name__}: {error}") from None
    return {field.name: hints[field.name] for field in fields(kind) if field.init}


def _required(kind: type) -> list[str]:
    own = fields(kind) if is_dataclass(kind) else ()
    return [field.name for field in own if field.init and field.default is field.default_factory is MISSING]


def _value(text: str, hint: Any, what: str, load: Loader | None, trust: Trust) -> Any:
    """The text as JSON if that fits the field's type, and otherwise as it stands."""
    from pydantic import ConfigDict, TypeAdapter, ValidationError

    try:
        readings = [json.loads(text), text]
    except ValueError:
        readings = [text]
    if isinstance(hint, type) and issubclass(hint, Method):
        table = readings[0] if isinstance(readings[0], dict) else {"method": text}
        inner = make_method(str(table.pop("method", "")), [assignment(*pair) for pair in table.items()], load)
        if any(route.name for route in inner.all_routes()):
            raise EgoqaError("route cannot be used inside another method; name that method in the routes instead")
        return inner
    if isinstance(hint, type) and issubclass(hint, TableOption):
        if isinstance(readings[0], dict):
            return hint.parse(readings[0], what, load or METHODS.load)
        if load:
            raise EgoqaError(f"{what} must be a table here, not a path")
        return hint.parse(read_table(user_path(text)), text, lambda name: METHODS.load_trusted(name, trust, "it"))
    # Inside a tuple, because pydantic takes no config for a type that could have its own.
    adapter = TypeAdapter(tuple[hint], config=ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False))
    for reading in readings:
        try:
            return adapter.validate_python([reading])[0]
        except ValidationError as error:
            cause = error.errors()[0]["msg"]
    raise EgoqaError(f"{what} cannot be {text!r}: {cause[0].lower()}{cause[1:]}")
