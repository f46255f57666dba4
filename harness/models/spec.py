"""One value for a model: its name, server, key variable and weights, and the options of its provider."""

from typing import Any

from egoqa.harness.core.addresses import public_url
from egoqa.harness.core.options import Options


class ModelSpec(Options):
    """A provider declares its own options in a subclass, and reads them as `ItsSpec.of(spec)`."""

    provider: str
    name: str
    base_url: str | None = None
    api_key_env: str | None = None  # the variable with this model's key
    revision: str | None = None
    adapter: str | None = None
    protocol: str = "default"
    function: Any = None  # the model itself, where it was passed as an object

    def __init__(self, provider: str, name: str, **values: Any) -> None:
        super().__init__(provider=provider, name=name, **values)

    def __str__(self) -> str:
        return f"{self.provider}/{self.name}" if self.name else self.provider  # `module:function` has one part

    @property
    def address(self) -> str | None:
        """`base_url` without credentials: the only form that may be stored or shown."""
        return public_url(self.base_url) if self.base_url else None
