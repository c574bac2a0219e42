"""A user's file, with the neighbours that it imports, as text that runs on any machine."""

import ast
import builtins
import hashlib
import importlib
import re
import sys
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from multiprocessing import spawn
from pathlib import Path
from types import ModuleType
from typing import Any

from distrl.core.errors import InputError, did_you_mean
from distrl.core.places import absolute
from distrl.envs.signals import relaying_signals
from distrl.envs.usage import PACKAGE_PREFIX, Usage, data_digest, usage_of, watch_opened_files

MAX_FILES = 500
# Names these import are installed on every worker, even where their folder is a neighbour.
_NEVER_NEIGHBOURS = {"distrl", *sys.stdlib_module_names}


@dataclass(frozen=True)
class Code:
    """The main file first, and then every neighbour that it might import.

    Attributes:
        files: their text, by relative path.
        folder: where they are, for `__file__`. It is empty if that is not known.
        generation: raised when a data file has changed, so that the modules run again.
    """

    files: dict[str, str]
    folder: str = ""
    generation: int = 0

    @classmethod
    def read(cls, path: Path) -> "Code":
        try:
            text = _text(path)
            ast.parse(text, path.name)
        except (OSError, SyntaxError, ValueError) as error:
            raise InputError(f"{path} cannot be read: {error}.") from error
        return cls.completed({path.name: text}, path.parent)

    @classmethod
    def completed(cls, given: Mapping[str, str], folder: Path | None) -> "Code":
        """The `given` files, and from `folder` any other that they might import."""
        if folder is None:
            return cls(dict(given))._with_present_data()
        files, waiting = dict(given), list(given)
        for name in waiting:
            # A file that cannot be read is a fault only if it is imported.
            with suppress(OSError, SyntaxError, ValueError):
                if name not in files:
                    files[name] = _text(folder / name)
                beside = _neighbours(ast.parse(files[name], name), folder)
                found = dict.fromkeys(file.relative_to(folder).as_posix() for file in beside)
                waiting += [each for each in found if each not in waiting]
            if len(waiting) > MAX_FILES:
                raise InputError(
                    f"{folder / waiting[0]} imports over {MAX_FILES} files beside it. Install "
                    "them as a package."
                )
        return cls(files, str(absolute(folder)))._with_present_data()

    def _with_present_data(self) -> "Code":
        if all(data_digest(path) == digest for path, digest in self.usage.data.items()):
            return self
        return replace(self, generation=self.generation + 1)._with_present_data()

    @cached_property
    def package(self) -> str:
        return PACKAGE_PREFIX + hashlib.sha256(repr(self).encode()).hexdigest()[:16]

    @property
    def usage(self) -> Usage:
        return usage_of(self.package)

    @property
    def main(self) -> str:
        return next(iter(self.files))

    @property
    def imported(self) -> dict[str, str]:
        """The files that have run so far, here or on a worker."""
        used = {self.main, *self.usage.imported.copy()}
        return {name: text for name, text in self.files.items() if name in used}

    def strings(self) -> set[str]:
        """The string constants of the files that have run."""
        return set[str]().union(*map(_strings, self.imported.values()))

    def load(self, attribute: str) -> Any:
        """Run the main file, once a process, and return what it defines under that name."""
        _serve(self)
        with relaying_signals():
            defined = vars(importlib.import_module(f"{self.package}.{_module_name(self.main)}"))
        if attribute not in defined:
            hint = did_you_mean(attribute, defined)
            raise InputError(f"{self.main} defines no '{attribute}'.{hint}")
        return defined[attribute]


def changed_files(stored: Mapping[str, str], folder: Path) -> list[str]:
    """Those whose text in `folder` is another."""

    def differs(name: str) -> bool:
        try:
            return _text(folder / name) != stored[name]
        except (OSError, SyntaxError, ValueError):
            return True

    return list(filter(differs, stored))


def _text(file: Path) -> str:
    with tokenize.open(file) as opened:
        return opened.read()


@cache
def _strings(text: str) -> set[str]:
    with suppress(SyntaxError, ValueError):
        constants = (n.value for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Constant))
        return {value for value in constants if isinstance(value, str)}
    return set()


_served: dict[str, Code] = {}


def _serve(code: Code) -> None:
    if not _served:
        watch_opened_files()
        spawn.get_preparation_data = partial(_with_served_code, spawn.get_preparation_data)
    if code.package not in _served:
        _served[code.package] = code
        sys.meta_path.append(_Importer(code, code.package))


def _with_served_code(prepare: Any, name: str) -> dict[str, Any]:
    """A process that the user's code spawns unpickles this first, and can then import that code."""
    return {**prepare(name), "distrl": list(map(_Served, _served.copy().values()))}


@dataclass(frozen=True)
class _Served:
    code: Code

    def __reduce__(self) -> tuple[Any, ...]:
        return _serve, (self.code,)


def split_attribute(text: str) -> tuple[str, str] | None:
    """The two halves of `file.py:Name`."""
    if text.endswith(".py"):
        raise InputError(f"Name the class or function in the file too, as in {text}:Name.")
    match = re.fullmatch(r"(.+\.py):(\w+)", text)
    return (match[1], match[2]) if match else None


def _neighbours(tree: ast.AST, folder: Path) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None)
            for name in [module] if module else [alias.name for alias in node.names]:
                if (top := name.partition(".")[0]) not in _NEVER_NEIGHBOURS:
                    yield from folder.glob(f"{top}.py")
                    yield from sorted(folder.glob(f"{top}/**/*.py"))


def _module_name(file: str) -> str:
    parts = file.removesuffix(".py").removesuffix("/__init__").split("/")
    return ".".join(part.replace(".", "_") for part in parts)


class _Importer(MetaPathFinder, Loader):
    """Serves the files as a private package, so that two tasks may each have their `physics.py`."""

    def __init__(self, code: Code, package: str) -> None:
        self._code, self._package = code, package
        self._files = {f"{package}.{_module_name(file)}": file for file in code.files}
        self._tops = {name.split(".")[1] for name in self._files} - _NEVER_NEIGHBOURS

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        folder = any(name.startswith(f"{fullname}.") for name in self._files)
        if not (folder or fullname in self._files):
            return None
        is_package = folder or self._files[fullname].endswith("/__init__.py")
        return ModuleSpec(fullname, self, is_package=is_package)

    def exec_module(self, module: ModuleType) -> None:
        if file := self._files.get(module.__name__):
            self._code.usage.imported.add(file)
            module.__file__ = str(Path(self._code.folder, file).absolute())
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
            exec(compile(self._code.files[file], module.__file__, "exec"), vars(module))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level or top not in self._tops:
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self._package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self._package}.{top}"]
