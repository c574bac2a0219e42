"""Stable-Baselines3's files: a model's zip, and the VecNormalize statistics beside it."""

import inspect
import json
import pickle
import re
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from distrl.core.arrays import Array
from distrl.core.errors import InputError
from distrl.core.extras import import_extra

# In deviations. Statistics that were saved a little after the model have moved by less.
_SAME_READING = 0.05
# Nothing else is unpickled: a schedule is bytecode, which only the Python that saved it can load.
_NEEDED = {
    "policy_class", "policy_kwargs", "observation_space", "action_space", "use_sde",
    "_last_obs", "_last_original_obs", "ep_info_buffer",
}  # fmt: skip


class Agent(NamedTuple):
    """A saved model.

    Attributes:
        statistics: its VecNormalize, if it has one.
        episodes: the last ones of its training.
        in_doubt: whether it may need statistics that were not found.
    """

    policy: Any
    statistics: Any
    episodes: Any
    in_doubt: bool


def load_agent(path: Path, statistics: Any) -> Agent:
    """`path` is a model's zip, whichever algorithm trained it, or the folder of an RL Zoo run."""
    path = _model_in(path) if path.is_dir() else path
    data, parameters = _read(path)
    kind, options = data["policy_class"], dict(data["policy_kwargs"])
    options.pop("device", None)
    options |= {"use_sde": True} if data.get("use_sde") else {}
    if "lr_schedule" in inspect.signature(kind).parameters:
        options["lr_schedule"] = lambda _: 0.0
    policy = kind(data["observation_space"], data["action_space"], **options)
    policy.load_state_dict(parameters["policy"])
    found = _own_statistics(path, data) if statistics is None else statistics
    in_doubt = found is None and "buffer_size" in data
    return Agent(policy, found, data.get("ep_info_buffer"), in_doubt)


def _model_in(folder: Path) -> Path:
    """The Zoo names its final model as it names the folder of that model's settings."""
    if (beside := folder.parent / f"{folder.name}.zip").is_file():
        return beside
    models = sorted(folder.glob("*.zip"))
    final = [model for model in models if model.with_suffix("").is_dir()]
    best = [model for model in models if model.stem == "best_model"]
    if len(chosen := final or best or models) != 1:
        names = ", ".join(model.name for model in chosen) or "no .zip"
        raise InputError(f"{folder} holds {names}. Give --policy the .zip of one model.")
    return chosen[0]


def _read(path: Path) -> tuple[dict[str, Any], Any]:
    saving = import_extra("stable_baselines3.common.save_util", "sb3", "A Stable-Baselines3 model")
    with zipfile.ZipFile(path) as archive:
        saved = set(json.loads(archive.read("data")))
    with path.open("rb") as file:
        data, parameters, _ = saving.load_from_zip_file(
            file, custom_objects=dict.fromkeys(saved - _NEEDED), device="cpu"
        )
    if lost := sorted(saved - data.keys()):
        raise InputError(
            f"The {lost[0]} of {path} cannot be loaded by this Python. Load the model with "
            "Stable-Baselines3's custom_objects, and save it again."
        )
    return data, parameters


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
    # The Zoo keeps the statistics of all of a run's models in one folder, named after the task.
    zoo = [
        file.parent
        for file in sorted(path.parent.glob("*/vecnormalize.pkl"))
        if re.fullmatch(rf"best_model|rl_model_\d+_steps|{re.escape(file.parent.name)}", path.stem)
    ]
    files = [
        file
        for folder in dict.fromkeys([path.parent, path.with_suffix(""), *zoo])
        for file in sorted(folder.glob("*.pkl"))
        if "vecnorm" in file.name.lower().replace("_", "")
    ]
    if seen is not None:
        for file in files:
            with suppress(InputError, ValueError, KeyError, AssertionError):
                statistics = load_statistics(file)
                if np.abs(_flat(statistics.normalize_obs(raw)) - _flat(seen)).max() < _SAME_READING:
                    return statistics
        if len(zoo) == 1:
            return load_statistics(zoo[0] / "vecnormalize.pkl")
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
