"""Jobs as bytes, with the user's own modules and FMUs, since workers may share no disk."""

import io
import pickle
import site
import sys
import sysconfig
import threading
from functools import lru_cache
from multiprocessing.reduction import ForkingPickler
from types import FunctionType, ModuleType
from typing import Any

from distrl.core.errors import InputError
from distrl.envs.fmu.archive import Archive

_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
# cloudpickle's list of modules to send by value belongs to the whole process.
_LOCK = threading.Lock()
_KEPT_FMUS = 8


def pack(job: object) -> bytes:
    from ray import cloudpickle

    with _LOCK:
        known = cloudpickle.list_registry_pickle_by_value()
        modules = [m for m in _users_modules(len(sys.modules)) if m.__name__ not in known]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            return _dumps(job)
        except Exception:
            # A module that holds a lock or a connection can still be sent by name.
            pass
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)
    try:
        return _dumps(job)
    except Exception as error:
        raise InputError(
            f"A task or method cannot be sent to Ray's workers: {error}. Define it in a file and "
            "name it as file.py:Name, pass the environment itself if it exists only once, or use "
            "--inline."
        ) from error


def _dumps(job: object) -> bytes:
    """A job only points to its FMU, which may be large and goes to each node once."""
    import ray
    from ray import cloudpickle

    base: Any = cloudpickle.CloudPickler

    class Pickler(base):  # type: ignore[misc]
        def reducer_override(self, value: object) -> Any:
            if not isinstance(value, Archive):
                return super().reducer_override(value)
            context = ray.get_runtime_context()
            return _fetched, (_stored(value, context.get_node_id(), context.get_job_id()),)

    Pickler(packed := io.BytesIO()).dump(job)
    return packed.getvalue()


@lru_cache(maxsize=_KEPT_FMUS)
def _stored(archive: Archive, *_session: str) -> Any:
    import ray

    return ray.put(archive)


@lru_cache(maxsize=_KEPT_FMUS)
def _fetched(reference: Any) -> Archive:
    import ray

    return ray.get(reference)


def unpack(packed: bytes) -> Any:
    ForkingPickler.reducer_override = _by_value  # type: ignore[method-assign]
    try:
        return pickle.loads(packed)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"A Ray worker lacks what a task or method needs: {error}. Install it on the workers, "
            "name the task as file.py:Name, or use --inline."
        ) from error


def _by_value(_pickler: object, value: object) -> Any:
    """What arrived by value cannot be imported by a process that it spawns, so it goes on so."""
    from ray import cloudpickle

    if not isinstance(value, FunctionType | type) or value.__module__ == "builtins":
        return NotImplemented
    if getattr(sys.modules.get(value.__module__), value.__qualname__, None) is value:
        return NotImplemented
    return pickle.loads, (cloudpickle.dumps(value),)


@lru_cache(maxsize=1)
def _users_modules(_loaded: int) -> list[ModuleType]:
    """Those that are not installed, and so may exist on this machine alone."""
    files = {
        name: (module, vars(module).get("__file__"))
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType and name == module.__name__
    }
    return [
        module
        for name, (module, file) in files.items()
        if isinstance(file, str)
        and file.endswith(".py")
        and not file.startswith(_INSTALLED)
        and name.partition(".")[0] not in ("distrl", "ray", "__main__")
    ]
