"""What a run's actor-critics have learned, kept so that another process can go on from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from distrl.core.actions import ActionSet
from distrl.dynamics.machine import Machine
from distrl.policies.actor_critic import ActorCritic
from distrl.store.files import write_whole, writing_to
from distrl.store.machines import from_ensemble
from distrl.store.runs import reading
from distrl.store.tensors import decode_arrays, encode_model, rebuild

_FOLDER = "learners"


@dataclass(frozen=True)
class SavedLearner:
    """An actor-critic and its machine, both in the target's terms."""

    actor_critic: ActorCritic
    machine: Machine


def write_learners(folder: Path, by_source: Mapping[str | None, SavedLearner]) -> None:
    """The plain learner's source is None."""
    with writing_to(folder):
        for source, saved in by_source.items():
            (folder / _FOLDER).mkdir(exist_ok=True)
            name = f"from-{source}" if source else "plain"
            write_whole(folder / _FOLDER / f"{name}.safetensors", encode_model(saved))


def read_learners(folder: Path, action_set: ActionSet) -> dict[str | None, SavedLearner]:
    found = {}
    for path in sorted((folder / _FOLDER).glob("[!.]*.safetensors")):
        with reading(path):
            source = path.stem.partition("-")[2] or None
            arrays = decode_arrays(path.read_bytes())
            machine = (
                rebuild(Machine, arrays, "machine.", action_set)
                if "machine.hidden" in arrays
                else from_ensemble(arrays, "ensemble.", action_set)
            )
            found[source] = SavedLearner(rebuild(ActorCritic, arrays, "actor_critic."), machine)
    return found
