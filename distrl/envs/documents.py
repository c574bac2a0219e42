"""YAML that people write, read into typed objects."""

import re
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import yaml

from distrl.core.errors import InputError, did_you_mean

Model = TypeVar("Model")

MAX_YAML_BYTES = 1_000_000


class _Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number, as YAML 1.2 does and PyYAML's YAML 1.1 does not."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from error


def read_yaml(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_YAML_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_YAML_BYTES:,} bytes.")
        return parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


def validated(model: type[Model], data: object, origin: str) -> Model:
    try:
        return pydantic.TypeAdapter(model).validate_python(data, extra="forbid")
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the top level"
        if first["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            known = getattr(model, "__annotations__", {})
            hint = did_you_mean(where, known) or f" The keys are: {', '.join(known)}."
            raise InputError(f"{origin} has an unknown key '{where}'.{hint}") from error
        raise InputError(f"{origin}, at {where}: {first['msg']}.") from error
