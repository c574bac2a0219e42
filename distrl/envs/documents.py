"""YAML that people write, read into typed objects."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import yaml

from distrl.core.errors import InputError, did_you_mean

Model = TypeVar("Model")

MAX_YAML_BYTES = 1_000_000
MAX_YAML_DEPTH = 32
MAX_YAML_VALUES = 100_000
_TAG, _DIGITS = "tag:yaml.org,2002:", r"[-+]?\d+"


class _Loader(yaml.SafeLoader):
    """Reads numbers as YAML 1.2 does and PyYAML's YAML 1.1 does not: 1e-3 is a number, 010 is ten
    and 1:30 is text. It refuses a key that is given twice."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        return f"{_TAG}str" if tag in (f"{_TAG}int", f"{_TAG}float") and ":" in value else tag

    def construct_whole(self, node: yaml.ScalarNode) -> int:
        return (
            int(node.value) if re.fullmatch(_DIGITS, node.value) else self.construct_yaml_int(node)
        )

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        if twice := [key for key, count in keys.items() if count > 1]:
            raise ValueError(f"the key '{twice[0]}' is given twice")
        return super().construct_mapping(node, deep)


_Loader.add_constructor(f"{_TAG}int", _Loader.construct_whole)
_Loader.add_implicit_resolver(f"{_TAG}int", re.compile(f"^{_DIGITS}$"), "-+0")
_Loader.add_implicit_resolver(
    f"{_TAG}float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        _check_size(text, origin)
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, KeyError, AttributeError) as error:
        raise InputError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from error


def _check_size(text: str | bytes, origin: str) -> None:
    """Before anything is built. An alias counts as all that it stands for."""
    total, opened, anchors = 0, list[tuple[str | None, int]](), dict[str | None, int]()
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.AliasEvent):
            cyclic = any(event.anchor == anchor for anchor, _ in opened)
            total += MAX_YAML_VALUES if cyclic else anchors.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            anchors[anchor] = total - before
        total += 1
        if len(opened) > MAX_YAML_DEPTH or total > MAX_YAML_VALUES:
            raise InputError(
                f"{origin} is past the limits of {MAX_YAML_DEPTH} levels of nesting and "
                f"{MAX_YAML_VALUES:,} values."
            )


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
        where = ".".join(_keys(data, first["loc"], first["type"] == "missing")) or "the top level"
        if first["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            known = getattr(model, "__annotations__", {})
            hint = did_you_mean(where, known) or f" The keys are: {', '.join(known)}."
            raise InputError(f"{origin} has an unknown key '{where}'.{hint}") from error
        raise InputError(f"{origin}, at {where}: {first['msg']}.") from error


def _keys(data: Any, location: Sequence[int | str], missing: bool) -> Iterator[str]:
    """Pydantic's location of an error also names the members of unions, which no user wrote."""
    for key in location:
        with suppress(LookupError, TypeError):
            data = data[key]
            yield str(key)
    if missing:
        yield str(location[-1])
