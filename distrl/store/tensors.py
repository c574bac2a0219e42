"""Networks and fitted models as safetensors."""

from dataclasses import fields, is_dataclass
from typing import Any, TypeVar, get_origin, get_type_hints

import numpy as np
import safetensors.numpy

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.policies.actors import ACTORS, Actor, DiscreteActor
from distrl.policies.network import Network

Model = TypeVar("Model")
# Fields whose tensors have another name in the stored formats.
_STORED_AS = {
    "scaling": "frame",
    "discretised_actions": "menu",
    "with_baseline": "advised",
    "usual_systematic_error": "usual_misfit",
    "largest_systematic_error": "largest_misfit",
}


def encode_arrays(arrays: dict[str, Array]) -> bytes:
    return safetensors.numpy.save({key: np.array(a, order="C") for key, a in arrays.items()})


def decode_arrays(content: bytes) -> dict[str, Array]:
    return safetensors.numpy.load(content)


def encode_model(model: object) -> bytes:
    """A dataclass of arrays, numbers, tuples of arrays and further such dataclasses.

    Each tensor is named by its dotted path, so field names are part of the stored format.
    """
    return encode_arrays(_flatten(model, ""))


def decode_model(kind: type[Model], content: bytes, **field_kinds: type) -> Model:
    """`field_kinds` give the class of any field that may hold one of several."""
    model: Model = rebuild(kind, decode_arrays(content), "", **field_kinds)
    return model


def encode_actor(actor: Actor) -> bytes:
    """Its fields, and its kind as the bytes of a tensor."""
    return encode_arrays(_flatten(actor, "") | {"kind": np.frombuffer(actor.kind.encode(), "u1")})


def decode_actor(content: bytes, action_set: ActionSet) -> Actor:
    """Format 1 has no kind: it has a bare network, with an output for each discretised action."""
    arrays = decode_arrays(content)
    if "kind" not in arrays:
        return DiscreteActor(rebuild(Network, arrays, ""), action_set.menu)
    actor: Actor = rebuild(ACTORS[arrays["kind"].tobytes().decode()], arrays, "")
    return actor


def _stored(name: str) -> str:
    return _STORED_AS.get(name, name)


def _flatten(value: Any, prefix: str) -> dict[str, Array]:
    if isinstance(value, ActionSet):
        return {}
    if is_dataclass(value):
        parts = {_stored(field.name): getattr(value, field.name) for field in fields(value)}
    elif isinstance(value, tuple):
        parts = {str(index): part for index, part in enumerate(value)}
    else:
        return {prefix[:-1]: np.asarray(value)}
    return {
        k: a for name, part in parts.items() for k, a in _flatten(part, f"{prefix}{name}.").items()
    }


def rebuild(
    kind: Any,
    arrays: dict[str, Array],
    prefix: str,
    action_set: ActionSet | None = None,
    /,
    **field_kinds: type,
) -> Any:
    """What was flattened under that prefix. An action set is never stored, since a task has it."""
    if kind is ActionSet:
        return action_set
    if isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind) | field_kinds
        return kind(
            *(
                rebuild(hints[f.name], arrays, f"{prefix}{_stored(f.name)}.", action_set)
                for f in fields(kind)
            )
        )
    if get_origin(kind) is tuple:
        count = sum(key.startswith(prefix) for key in arrays)
        return tuple(arrays[f"{prefix}{index}"] for index in range(count))
    return kind(arrays[prefix[:-1]]) if kind in (bool, int, float) else arrays[prefix[:-1]]
