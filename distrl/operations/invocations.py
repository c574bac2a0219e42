"""The command that a run was asked by, written so that it can be stored: without secrets, and
without absolute paths. Where the command line cannot say it, it is the Python call."""

import json
import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, fields
from importlib.metadata import version
from numbers import Number
from pathlib import Path
from typing import Any

from distrl.core.errors import InputError
from distrl.core.secrets import public, redacted
from distrl.core.settings import Settings
from distrl.envs.documents import parse_yaml
from distrl.envs.task import Task
from distrl.operations.arguments import listed
from distrl.operations.resolve import TaskLike
from distrl.operations.transfer_options import TransferOptions
from distrl.store.manifests import Invocation, RequestManifest

# These say where results go, or concern other runs.
_LEFT_OUT = {"out", "on_round", "tensorboard", "add_as", "tag", "note", "seeds"}


def with_invocation(
    request: RequestManifest, target: TaskLike, options: TransferOptions, experiment: bool
) -> RequestManifest:
    given = {
        field.name: value
        for field in fields(options)
        if (value := getattr(options, field.name)) not in (field.default, [], {})
        and field.name not in _LEFT_OUT
    } | {"seed": request.options["seed"]}
    if isinstance(settings := given.get("settings"), Settings):
        usual = asdict(Settings())
        given["settings"] = {k: v for k, v in asdict(settings).items() if v != usual[k]}
    if "set" in given:
        given["set"] = public(given["set"])
    keywords = ", ".join(f"{name}={_python(value)}" for name, value in given.items())
    if experiment:
        command = f"library.experiment(..., {keywords})"
    else:
        command = _command_line(target, given) or f"library.transfer({_python(target)}, {keywords})"
    now = Invocation(
        command=redacted(command), version=version("distrl"), budget=request.options["budget"]
    )
    if request.invocations[-1:] == [now]:
        return request
    return request.model_copy(update={"invocations": [*request.invocations, now]})


def _command_line(target: TaskLike, given: dict[str, Any]) -> str | None:
    words: list[Any] = ["distrl", "transfer", target]
    for name, value in given.items():
        flag = f"--{name.replace('_', '-')}"
        if name == "set":
            words += [word for pair in value.items() for word in (flag, _assignment(*pair))]
        elif isinstance(value, Mapping):
            return None
        else:
            words += [flag] if value is True else [w for v in listed(value) for w in (flag, v)]
    if all(isinstance(word, str | os.PathLike | Number) for word in words):
        return shlex.join(map(_relative, words))
    return None


def _assignment(key: str, value: Any) -> str | None:
    """As `--set` takes it, if it can."""
    with suppress(InputError):
        if isinstance(value, str) and (value == "***" or parse_yaml(value, key) == value):
            return f"{key}={value}"
    with suppress(TypeError, ValueError):
        return f"{key}={json.dumps(value, allow_nan=False, ensure_ascii=False)}"
    return None


def _relative(word: object) -> str:
    text = os.fspath(word) if isinstance(word, os.PathLike) else str(word)
    return os.path.relpath(text) if Path(text).is_absolute() else text


def _python(value: Any) -> str:
    """An object is only named, since its text could hold anything."""
    if isinstance(value, Task):
        return f"distrl.Task({_python(value.env)}, {_python(public(value.kwargs))})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_python(k)}: {_python(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_python, value))}]"
    if isinstance(value, str | os.PathLike):
        return repr(_relative(value))
    if value is None or isinstance(value, Number):
        return str(value)
    return f"<{getattr(value, '__name__', type(value).__name__).strip('<>')}>"
