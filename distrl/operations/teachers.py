"""A policy that a user brings: a function, or a Stable-Baselines3 model."""

import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

from distrl.core.arrays import Array
from distrl.core.errors import InputError
from distrl.envs.spaces import Spaces
from distrl.envs.user_code import Code
from distrl.loop.episodes import Controller
from distrl.operations.resolve import split_attribute

Teacher = Callable[[Any], Any]


def load_teacher(policy: object, vecnormalize: str | os.PathLike[str] | None) -> Teacher:
    """A function from an observation to an action. This runs the user's code."""
    statistics = None
    if isinstance(policy, str | os.PathLike):
        text = os.fspath(policy)
        try:
            if halves := split_attribute(text):
                policy = Code.read(Path(halves[0])).load(halves[1])
            else:
                policy, vecnormalize = _load_zip(Path(text), vecnormalize)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The policy '{text}' cannot be loaded: {type(error).__name__}: {error}. Give "
                "file.py:function, or the .zip of a Stable-Baselines3 model."
            ) from error
    if vecnormalize is not None:
        statistics = _load_statistics(Path(vecnormalize))
    elif hasattr(policy, "get_vec_normalize_env"):
        statistics = policy.get_vec_normalize_env()
    if not (hasattr(policy, "predict") or callable(policy)):
        raise InputError(f"A policy is a function or a Stable-Baselines3 model, not {policy!r}.")
    model: Any = policy

    def act(observation: Any) -> Any:
        seen = statistics.normalize_obs(observation) if statistics is not None else observation
        return (
            model.predict(seen, deterministic=True)[0] if hasattr(model, "predict") else model(seen)
        )

    return act


def as_controller(teacher: Teacher, spaces: Spaces, name: str) -> Controller:
    """Continuous actions are clipped to their bounds, as most environments would."""
    low, high = zip(*spaces.action_bounds, strict=True)

    def control(observation: Array) -> Array:
        try:
            values = spaces.action_values(teacher(spaces.observation(observation)))
            if len(values) != len(low) or not spaces.action_set.holds(values[None])[0]:
                raise ValueError(f"{values} is not in the action space {spaces.action_space}")
            return spaces.action_vector(spaces.action(values.clip(low, high)))
        except Exception as error:
            raise InputError(
                f"The policy failed on an observation of '{name}': {type(error).__name__}: {error}."
            ) from error

    return control


def _load_zip(
    path: Path, vecnormalize: str | os.PathLike[str] | None
) -> tuple[Any, str | os.PathLike[str] | None]:
    """The model's policy, whichever algorithm trained it, and where its statistics are."""
    try:
        from stable_baselines3.common.save_util import load_from_zip_file
    except ImportError as error:
        raise InputError(
            "A Stable-Baselines3 model needs distrl's `sb3` extra. In distrl's folder, run: "
            "pip install '.[sb3]'"
        ) from error
    with path.open("rb") as file:
        data, parameters, _ = load_from_zip_file(file, device="cpu")
    assert data
    options = data["policy_kwargs"] | ({"use_sde": True} if data.get("use_sde") else {})
    spaces = data["observation_space"], data["action_space"]
    policy = data["policy_class"](*spaces, lambda _: 0.0, **options)
    policy.load_state_dict(parameters["policy"])
    normalised, trained = (data.get(key) is not None for key in ("_last_original_obs", "_last_obs"))
    if vecnormalize is None and (normalised or not trained):
        found = [
            file
            for folder in (path.parent, path.with_suffix(""))
            for file in folder.glob("*.pkl")
            if "vecnorm" in file.name.lower().replace("_", "")
        ]
        if len(found) == 1:
            return policy, found[0]
        if normalised:
            raise InputError(
                f"{path} was trained under VecNormalize, and {len(found)} files beside it look "
                "like its statistics. Name the right one with --vecnormalize."
            )
    return policy, vecnormalize


def _load_statistics(path: Path) -> Any:
    try:
        statistics = pickle.loads(path.read_bytes())
        if "norm_obs" not in vars(statistics):
            raise TypeError("it was not written by VecNormalize.save")
    except Exception as error:
        raise InputError(f"The statistics in {path} cannot be loaded: {error}.") from error
    return statistics
