"""An FMU's file: checked, described and unpacked. Nothing here runs its code."""

import hashlib
import io
import re
import subprocess
import tempfile
import threading
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from distrl.core.errors import InputError, cause_of, did_you_mean
from distrl.core.extras import import_extra
from distrl.envs.fmu.variables import Variable, variables_of

MAX_BYTES, MAX_UNPACKED_BYTES, MAX_DESCRIPTION_BYTES, MAX_FILES = 2**28, 2**30, 2**26, 50_000
_DESCRIPTION = "modelDescription.xml"
# It outlives this process, however that ends, and removes the folder when its input closes.
_JANITOR = 'exec 3<&0; (read _ <&3; rm -rf -- "$0") &'
_unpacking = threading.Lock()


def is_fmu(text: str) -> bool:
    return text.lower().endswith(".fmu")


@dataclass(frozen=True)
class Archive:
    """The file's bytes travel with a task. `hash` is their SHA-256."""

    name: str
    hash: str
    content: bytes = field(repr=False, compare=False)

    @classmethod
    def of(cls, name: str, content: bytes) -> "Archive":
        return cls(name, hashlib.sha256(content).hexdigest(), content)

    @classmethod
    def read(cls, path: Path) -> "Archive":
        try:
            if path.exists() and not path.is_file():
                raise InputError(f"{path} is not a file. An FMU is one zip file.")
            if path.stat().st_size > MAX_BYTES:
                raise InputError(f"{path} is larger than an FMU's limit of {MAX_BYTES >> 20} MiB.")
            return cls.of(path.name, path.read_bytes())
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from error


@dataclass(frozen=True)
class Model:
    """What an FMU says of itself.

    Attributes:
        description: FMPy's `ModelDescription`.
        binary: the path of this platform's shared library in the archive.
        arrays: the names of each array's elements.
    """

    name: str
    description: Any
    binary: str
    variables: dict[str, Variable]
    arrays: dict[str, list[str]]

    @property
    def version(self) -> int:
        return int(self.description.fmiVersion[0])

    def default(self, setting: str) -> float | None:
        """A setting of its default experiment."""
        text = getattr(self.description.defaultExperiment, setting, None)
        return None if text is None else float(text)

    def variable(self, name: str, where: str, others: tuple[str, ...] = ()) -> Variable:
        """`where` is the place in which the user named it, and `others` may be named there too."""
        if name in self.arrays:
            raise InputError(
                f"{where} names the array '{name}'. Name one element, such as "
                f"{self.arrays[name][0]}."
            )
        if name not in self.variables:
            hint = did_you_mean(name, [*self.variables, *self.arrays, *others])
            raise InputError(
                f"{where} names '{name}', and {self.name} has no such variable."
                + (hint or f" `distrl add {self.name}` lists its inputs, outputs and parameters.")
            )
        return self.variables[name]

    def elements(self, name: str, where: str, others: tuple[str, ...] = ()) -> list[Variable]:
        """The variable, or each element of the array."""
        return [self.variable(each, where, others) for each in self.arrays.get(name, [name])]


@lru_cache(maxsize=8)
def model_of(archive: Archive) -> Model:
    """Refuses whatever is not an FMU that could be stepped on this machine."""
    fmpy, name = import_extra("fmpy", "fmu", "An FMU"), archive.name
    files = _opened(archive, lambda zipped: _checked_files(zipped, name))
    try:
        description = fmpy.read_model_description(io.BytesIO(archive.content), validate=False)
        variables, arrays = variables_of(description)
    except Exception as error:
        raise InputError(
            f"The {_DESCRIPTION} of {name} cannot be read: {cause_of(error)}."
        ) from error
    export = "Export it again for co-simulation, with FMI 2 or 3."
    if description.fmiVersion.startswith("1"):
        raise InputError(f"{name} follows FMI 1. {export}")
    if description.coSimulation is None:
        kind = "model exchange" if description.modelExchange else "scheduled execution"
        raise InputError(f"{name} is for {kind} only, so it has no solver of its own. {export}")
    platform = fmpy.platform if description.fmiVersion.startswith("2") else fmpy.platform_tuple
    identifier = description.coSimulation.modelIdentifier
    if (binary := f"binaries/{platform}/{identifier}{fmpy.sharedLibraryExtension}") not in files:
        held = sorted({found[1] for f in files if (found := re.match("binaries/([^/]+)/.", f))})
        source = any(file.startswith("sources/") and file.endswith(".c") for file in files)
        raise InputError(
            f"{name} has no binary for this platform, {platform}: it lacks {binary}. "
            + (f"It has binaries for {', '.join(held)}. " if held else "")
            + f"Export it again for {platform}"
            + (f", or build its sources with `fmpy compile {name}`." if source else ".")
        )
    return Model(name, description, binary, variables, arrays)


def _opened(archive: Archive, work: Callable[[zipfile.ZipFile], list[str]]) -> list[str]:
    try:
        with zipfile.ZipFile(io.BytesIO(archive.content)) as zipped:
            for file in zipped.infolist():
                # Some tools on Windows write their own separator.
                file.filename = file.filename.replace("\\", "/")
            return work(zipped)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{archive.name} cannot be unpacked: {error}.") from error
    except Exception as error:
        raise InputError(
            f"{archive.name} is not an FMU, which is a zip file, or it is damaged: {error}."
        ) from error


def _checked_files(zipped: zipfile.ZipFile, name: str) -> list[str]:
    sizes = {file.filename: file.file_size for file in zipped.infolist()}
    if _DESCRIPTION not in sizes:
        raise InputError(f"{name} is not an FMU: it has no {_DESCRIPTION} at its top level.")
    if (
        len(zipped.infolist()) > MAX_FILES
        or sum(file.file_size for file in zipped.infolist()) > MAX_UNPACKED_BYTES
        or sizes[_DESCRIPTION] > MAX_DESCRIPTION_BYTES
    ):
        raise InputError(
            f"{name} is past an FMU's limits: {MAX_FILES:,} files, {MAX_UNPACKED_BYTES >> 20:,} "
            f"MiB when unpacked, and {MAX_DESCRIPTION_BYTES >> 20} MiB of {_DESCRIPTION}."
        )
    for file in sizes:
        if file.startswith("/") or ".." in file.split("/"):
            raise InputError(f"{name} holds the path {file!r}, which leads out of the archive.")
    return list(sizes)


def unpacked(archive: Archive) -> Path:
    """The folder of its files, which lasts as long as this process."""

    def unpack(zipped: zipfile.ZipFile) -> list[str]:
        return [zipped.extract(file, partial) for file in zipped.infolist()]

    with _unpacking:
        if not (folder := Path(_scratch()[0].name, archive.hash)).exists():
            (partial := folder.with_suffix(".part")).mkdir(parents=True, exist_ok=True)
            _opened(archive, unpack)
            partial.rename(folder)
    return folder


@cache
def _scratch() -> tuple[tempfile.TemporaryDirectory[str], subprocess.Popen[bytes]]:
    """Ray kills its workers, so they cannot clear up after themselves."""
    folder = tempfile.TemporaryDirectory(prefix="distrl-fmu-", ignore_cleanup_errors=True)
    quiet: dict[str, Any] = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    line = ["/bin/sh", "-c", _JANITOR, folder.name]
    janitor = subprocess.Popen(line, stdin=subprocess.PIPE, start_new_session=True, **quiet)
    janitor.wait()
    return folder, janitor
