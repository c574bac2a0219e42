"""Autonomous transfer in reinforcement learning, on Ray.

Names load on first use, so that the command line starts quickly and `distrl.dynamics` imports where
only torch and NumPy exist.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distrl.agents.protocol import Learner as Learner
    from distrl.alignment.protocols import Mapping as Mapping
    from distrl.alignment.protocols import Measure as Measure
    from distrl.core.errors import DistrlError as DistrlError
    from distrl.core.errors import InputError as InputError
    from distrl.core.settings import Settings as Settings
    from distrl.core.transitions import Transitions as Transitions
    from distrl.envs.task import Task as Task
    from distrl.library import Library as Library
    from distrl.policies.policy import Policy as Policy
    from distrl.store.policies import load_policy as load_policy
    from distrl.store.runs import Run as Run
    from distrl.store.runs import load_run as load_run

_HOMES = {
    "DistrlError": "core.errors",
    "InputError": "core.errors",
    "Learner": "agents.protocol",
    "Library": "library",
    "Mapping": "alignment.protocols",
    "Measure": "alignment.protocols",
    "Policy": "policies.policy",
    "Run": "store.runs",
    "Settings": "core.settings",
    "Task": "envs.task",
    "Transitions": "core.transitions",
    "load_policy": "store.policies",
    "load_run": "store.runs",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'distrl' has no attribute '{name}'")
    return getattr(import_module(f"distrl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
