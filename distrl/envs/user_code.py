"""A user's file, with the neighbours that it imports, as text that runs on any machine."""

import ast
import builtins
import hashlib
import importlib
import re
import sys
import tokenize
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from distrl.core.errors import InputError, did_you_mean

MAX_FILES = 500
# Names these import are installed on every worker, even where their folder is a neighbour.
_NEVER_NEIGHBOURS = {"distrl", *sys.stdlib_module_names}


@dataclass(frozen=True)
class Code:
    """`files` holds text by relative path, the main file first. `folder` is only for `__file__`."""

    files: dict[str, str]
    folder: str = ""

    @classmethod
    def read(cls, path: Path) -> "Code":
        files, waiting = dict[str, str](), [path]
        for file in waiting:
            if (name := file.relative_to(path.parent).as_posix()) in files:
                continue
            if len(files) == MAX_FILES:
                raise InputError(
                    f"{path} imports over {MAX_FILES} files beside it. Install them as a package."
                )
            try:
                with tokenize.open(file) as text:
                    files[name] = text.read()
                waiting += _neighbours(ast.parse(files[name], name), path.parent)
            except (OSError, SyntaxError, ValueError) as error:
                raise InputError(f"{file} cannot be read: {error}.") from error
        return cls(files, str(path.parent.absolute()))

    def load(self, attribute: str) -> Any:
        """Run the main file, once a process, and return what it defines under that name."""
        package = "distrl_task_" + hashlib.sha256(repr(self).encode()).hexdigest()[:16]
        if package not in sys.modules:
            sys.meta_path.append(_Importer(self, package))
        main = next(iter(self.files))
        defined = vars(importlib.import_module(f"{package}.{_module_name(main)}"))
        if attribute not in defined:
            raise InputError(f"{main} defines no '{attribute}'.{did_you_mean(attribute, defined)}")
        return defined[attribute]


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
            module.__file__ = str(Path(self._code.folder, file))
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
