"""Which code a user's method consists of. A method is its code and its options together."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass

from egoqa.harness.core.code import class_digests
from egoqa.harness.methods.base import Method


def code_of(method: Method) -> dict[str, str]:
    """The digests of the method's classes, and of those of the methods inside it. Empty for egoqa's own methods."""
    kinds = {kind for part in _methods_in(method) for kind in type(part).__mro__ if issubclass(kind, Method)}
    return class_digests({kind for kind in kinds if kind.__module__.partition(".")[0] != "egoqa"})


def _methods_in(value: object) -> Iterator[Method]:
    if isinstance(value, Method):
        yield value
    parts = value if isinstance(value, list | tuple) else ()
    if is_dataclass(value):
        parts = [getattr(value, field.name) for field in fields(value) if field.init]
    for part in parts:
        yield from _methods_in(part)
