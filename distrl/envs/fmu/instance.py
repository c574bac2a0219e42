"""An FMU's native code, loaded through FMPy, behind one interface for FMI 2 and 3."""

import copy
import ctypes
import math
import shutil
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from distrl.core.errors import InputError
from distrl.envs.fmu.archive import Archive, model_of, unpacked
from distrl.envs.fmu.variables import Variable

_WARNING, _DISCARD, _FATAL = 1, 2, 4
_TERMINATED = 3
_MOST_MESSAGES, _LONGEST_MESSAGE = 5, 500
_loading, _copies = threading.Lock(), count()


class _Log(threading.local):
    """FMPy has one logger for a whole process, so messages are told apart by their thread."""

    def __init__(self) -> None:
        self.messages = deque[str](maxlen=_MOST_MESSAGES)


_log = _Log()


def _logged(status: int, message: bytes | None) -> None:
    if status >= _WARNING and message:
        _log.messages.append(" ".join(message.decode(errors="replace").split())[:_LONGEST_MESSAGE])


@cache
def _fmi2_callbacks() -> Any:
    from fmpy import fmi2
    from fmpy.logging import addLoggerProxy

    callbacks = fmi2.fmi2CallbackFunctions.from_buffer_copy(fmi2.defaultCallbacks)
    callbacks.logger = fmi2.fmi2CallbackLoggerTYPE(
        lambda _environment, _name, status, _category, message: _logged(status, message)
    )
    # It fills in the message's % fields, which Python cannot.
    addLoggerProxy(ctypes.byref(callbacks))
    return callbacks


@cache
def _loaded(archive: Archive) -> Any:
    """FMPy's object for the library, with no instance. Making one changes the working folder for a
    moment, so it is made once and then copied."""
    from fmpy.fmi2 import FMU2Slave
    from fmpy.fmi3 import FMU3Slave

    model, folder = model_of(archive), unpacked(archive)
    try:
        with chdir(Path.cwd()):
            return (FMU2Slave if model.version == 2 else FMU3Slave)(
                guid=model.description.guid,
                modelIdentifier=model.description.coSimulation.modelIdentifier,
                unzipDirectory=str(folder),
            )
    except Exception as error:
        cause = str(error).rpartition(f"{folder / model.binary}. ")[2].replace(f"{folder}/", "")
        raise InputError(
            f"The binary of {archive.name} cannot be loaded on this machine: {cause}."
        ) from error


class Instance:
    """One simulation at a time. Each gets a new instance, since many FMUs cannot be reset."""

    def __init__(self, archive: Archive) -> None:
        self._model = model = model_of(archive)
        self._fmi2, self._time = model.version == 2, model.default("startTime") or 0.0
        self._held: dict[tuple[str, int], list[Any]] = {}
        self._stepping, self._steps = False, 0
        self._own_library = model.description.coSimulation.canBeInstantiatedOnlyOncePerProcess
        with _loading:
            self._fmu = fmu = copy.copy(_loaded(archive))
            self._callbacks = _fmi2_callbacks() if self._fmi2 else None
        if self._own_library:
            # A copy of the library has its own global variables.
            binary = Path(fmu.unzipDirectory, model.binary)
            twin = shutil.copy(binary, binary.with_stem(f"{binary.stem}-{next(_copies)}"))
            fmu.dll, fmu._functions = ctypes.CDLL(str(twin)), {}
            fmu._loadFunctions()
            Path(twin).unlink()

    def start(self, values: Mapping[Variable, Any]) -> None:
        """Begin a simulation with those values in place of the FMU's own."""
        self._free()
        fmu, tolerance = self._fmu, self._model.default("tolerance")
        experiment = {"tolerance": tolerance, "startTime": self._time}
        self._held, self._steps = {}, 0
        with self.explaining():
            if self._fmi2:
                fmu.instantiate(callbacks=self._callbacks)
                fmu.setupExperiment(**experiment)
            else:
                fmu.instantiate(logMessage=lambda _, status, _category, text: _logged(status, text))
            self.set([pair for pair in values.items() if pair[0].causality != "input"])
            fmu.enterInitializationMode(**{} if self._fmi2 else experiment)
            self.set([pair for pair in values.items() if pair[0].causality == "input"])
            fmu.exitInitializationMode()
            checked = [each for each in values if each.numeric and each.causality != "input"]
            kept = self.get(Reading(checked))
        self._stepping = True
        # An FMU accepts a value even where its initial equations then overwrite it.
        for variable in checked:
            given = self._held[variable.kind, variable.reference][variable.index]
            if not math.isclose(kept[variable.name], given, rel_tol=1e-5, abs_tol=1e-9):
                raise InputError(
                    f"{self._model.name} was given {given:g} for '{variable.name}', and began with "
                    f"{kept[variable.name]:g}, since it calculates that value itself. Set the "
                    "parameter that it comes from, or export it with a fixed start value."
                )

    def set(self, values: Sequence[tuple[Variable, Any]]) -> None:
        """An array is set whole, so its other elements are given their last values again."""
        changed = {}
        for variable, value in values:
            if (key := (variable.kind, variable.reference)) not in self._held:
                self._held[key] = list(variable.starts)
            changed[key] = self._held[key]
            changed[key][variable.index] = value
        for (kind, reference), whole in changed.items():
            getattr(self._fmu, f"set{kind}")([reference], whole)

    def get(self, reading: "Reading") -> dict[str, float]:
        values = {}
        for kind, references, size, places in reading.groups:
            got = getattr(self._fmu, f"get{kind}")(references, *() if self._fmi2 else (size,))
            values.update({name: float(got[place]) for name, place in places})
        return values

    def step(self, seconds: float) -> bool:
        """Whether the FMU has ended the simulation itself."""
        now, self._steps = self._time + self._steps * seconds, self._steps + 1
        if not self._fmi2:
            return bool(self._fmu.doStep(now, seconds)[1])
        try:
            self._fmu.doStep(now, seconds)
        except Exception as error:
            if getattr(error, "status", None) == _DISCARD:
                # An FMU need not be able to say why it did not finish the step.
                with suppress(type(error)):
                    if self._fmu.getBooleanStatus(_TERMINATED):
                        return True
            raise
        return False

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """A call that fails in here is reported with what the FMU has logged."""
        _log.messages.clear()
        try:
            yield
        except Exception as error:
            if getattr(error, "status", None) == _FATAL:
                # The standard allows no further call, not even to free it.
                self._fmu.component, self._own_library = None, False
            said = " ".join(dict.fromkeys(_log.messages)).removesuffix(".")
            self._stepping = False
            raise InputError(
                f"{self._model.name} stopped: {str(error).removesuffix('.')}. "
                + (f"It logged: {said}." if said else "It logged nothing.")
            ) from error

    def close(self) -> None:
        self._free()
        if self._own_library:
            self._own_library = False
            self._fmu.freeLibrary()

    def _free(self) -> None:
        if fmu := self._fmu.component and self._fmu:
            # The simulation is over, so it no longer matters if the FMU objects.
            with suppress(Exception):
                if self._stepping:
                    fmu.terminate()
            (fmu.fmi2FreeInstance if self._fmi2 else fmu.fmi3FreeInstance)(fmu.component)
        self._fmu.component, self._stepping = None, False


class Reading:
    """Variables to read at every step, with one call for each type."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.groups = list[tuple[str, list[int], int, list[tuple[str, int]]]]()
        for kind in dict.fromkeys(variable.kind for variable in variables):
            firsts, places, size = dict[int, int](), [], 0
            for variable in (each for each in variables if each.kind == kind):
                if variable.reference not in firsts:
                    firsts[variable.reference], size = size, size + len(variable.starts)
                places.append((variable.name, firsts[variable.reference] + variable.index))
            self.groups.append((kind, list(firsts), size, places))
