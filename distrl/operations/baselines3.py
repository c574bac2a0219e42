"""Stable-Baselines3's files: a model's zip, and the VecNormalize statistics beside it."""

import inspect
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from distrl.core.arrays import Array
from distrl.core.errors import InputError
from distrl.core.extras import import_extra

# In deviations. Statistics that were saved a little after the model have moved by less.
_SAME_READING = 0.05


def load_zip(path: Path, statistics: Any) -> tuple[Any, Any, Any]:
    """The model's policy, whichever algorithm trained it; its statistics, unless they are given or
    it needs none; and its last episodes of training."""
    saving = import_extra("stable_baselines3.common.save_util", "sb3", "A Stable-Baselines3 model")
    with path.open("rb") as file:
        data, parameters, _ = saving.load_from_zip_file(file, device="cpu")
    kind, options = data["policy_class"], dict(data["policy_kwargs"])
    options |= {"use_sde": True} if data.get("use_sde") else {}
    if "lr_schedule" in inspect.signature(kind).parameters:
        options["lr_schedule"] = lambda _: 0.0
    policy = kind(data["observation_space"], data["action_space"], **options)
    policy.load_state_dict(parameters["policy"])
    found = _own_statistics(path, data) if statistics is None else statistics
    return policy, found, data.get("ep_info_buffer")


def load_statistics(path: Path) -> Any:
    try:
        statistics = pickle.loads(path.read_bytes())
        if "norm_obs" not in vars(statistics):
            raise TypeError("it was not written by VecNormalize.save")
    except Exception as error:
        raise InputError(f"The statistics in {path} cannot be loaded: {error}.") from error
    return statistics


def training_return(episodes: Any) -> float | None:
    return float(np.mean([episode["r"] for episode in list(episodes)[-10:]])) if episodes else None


def _own_statistics(path: Path, data: dict[str, Any]) -> Any:
    """A zip does not say whether it was trained under VecNormalize, but keeps two observations.

    Under VecNormalize they are one observation, before and after. Without it an on-policy model has
    no first one, and an off-policy model has those of two steps in a row.
    """
    raw, seen = data.get("_last_original_obs"), data.get("_last_obs")
    if raw is None and seen is not None:
        return None
    files = [
        file
        for folder in (path.parent, path.with_suffix(""))
        for file in sorted(folder.glob("*.pkl"))
        if "vecnorm" in file.name.lower().replace("_", "")
    ]
    if seen is not None:
        for file in files:
            with suppress(InputError, ValueError, KeyError, AssertionError):
                statistics = load_statistics(file)
                if np.abs(_flat(statistics.normalize_obs(raw)) - _flat(seen)).max() < _SAME_READING:
                    return statistics
        off_policy, space = "buffer_size" in data, data["observation_space"]
        if np.array_equal(_flat(raw), _flat(seen)) or (
            off_policy and _could_be_raw(seen, raw, space)
        ):
            return None
    if len(files) == 1:
        return load_statistics(files[0])
    if raw is None:
        return None
    raise InputError(
        f"{path} was trained under VecNormalize, and {len(files)} files beside it look like its "
        "statistics. Name the right one with --vecnormalize."
    )


def _could_be_raw(seen: Any, raw: Any, space: Any) -> bool:
    """VecNormalize gives 32 bits, and seldom keeps within a space's bounds."""
    if isinstance(seen, dict):
        return all(_could_be_raw(seen[key], raw[key], space[key]) for key in seen)
    return seen.dtype == raw.dtype and all(
        now in space or before not in space for now, before in zip(seen, raw, strict=True)
    )


def _flat(observations: Any) -> Array:
    parts = observations.values() if isinstance(observations, dict) else [observations]
    return np.concatenate([np.ravel(part) for part in parts]).astype(float)
