"""A policy that a user brings: a function, or a Stable-Baselines3 model."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, flatdim

from distrl.core.arrays import Array
from distrl.core.errors import USER_FAULTS, InputError, cause_of
from distrl.envs.spaces import Spaces
from distrl.envs.user_code import Code, split_attribute
from distrl.operations.baselines3 import load_agent, load_statistics, training_return
from distrl.transfer.episodes import Controller


@dataclass(frozen=True)
class Teacher:
    """A function from an observation to an action.

    Attributes:
        model: a function, or anything that has Stable-Baselines3's `predict`.
        statistics: the VecNormalize that its observations pass through.
        trained_return: that of its last episodes of training, where it keeps them.
        in_doubt: whether its file leaves open that it needs statistics, and none were found.
    """

    model: Any
    statistics: Any = None
    trained_return: float | None = None
    in_doubt: bool = False

    def __call__(self, observation: Any) -> Any:
        seen = (
            observation if self.statistics is None else self.statistics.normalize_obs(observation)
        )
        if hasattr(self.model, "predict"):
            return self.model.predict(seen, deterministic=True)[0]
        return self.model(seen)

    def check(self, spaces: Spaces, name: str) -> None:
        """Refuse a model that was trained on other spaces than the task's."""
        for role in ("observation", "action"):
            own, given = (getattr(each, f"{role}_space", None) for each in (self.model, spaces))
            if own is not None and (wrapper := _likely_wrapper(own, given, role)):
                raise InputError(
                    f"The policy was trained on the {role} space {own}, but '{name}' has {given}. "
                    f"It was probably trained through {wrapper}. Add the task through a function "
                    "that wraps it in the same way."
                )

    def controller(self, spaces: Spaces, name: str) -> Controller:
        def control(observation: Array) -> Array:
            try:
                return spaces.clipped_vector(self(spaces.observation(observation)))
            except USER_FAULTS as error:
                raise InputError(
                    f"The policy failed on an observation of '{name}': {type(error).__name__}: "
                    f"{error}."
                ) from error

        return control

    def compare_with_training(self, returns: Array, random_returns: Array) -> None:
        """A model that has lost over half of its gain may lack its statistics, and is refused.

        Where its file rules that out, the task has changed, and the user is told.
        """
        if self.trained_return is None or not (len(returns) and len(random_returns)):
            return
        half_gain, spread = (self.trained_return - random_returns.mean()) / 2, random_returns.std()
        if half_gain <= spread or returns.mean() >= self.trained_return - half_gain - spread:
            return
        fact = (
            f"The policy returns {returns.mean():.4g} here, but returned "
            f"{self.trained_return:.4g} at the end of its training"
        )
        if self.in_doubt:
            raise InputError(
                f"{fact}, and its file cannot show whether it was trained under VecNormalize. Give "
                "its statistics with --vecnormalize. If it had none, give it as file.py:function."
            )
        logging.getLogger("distrl").warning(
            "%s. The task differs from the one that it was trained on, or its --vecnormalize does.",
            fact,
        )


def load_teacher(policy: Any, vecnormalize: str | os.PathLike[str] | None) -> Teacher:
    """This runs the user's code."""
    statistics = None if vecnormalize is None else load_statistics(Path(vecnormalize))
    episodes, in_doubt = getattr(policy, "ep_info_buffer", None), False
    if isinstance(policy, str | os.PathLike):
        text = os.fspath(policy)
        try:
            if halves := split_attribute(text):
                policy = Code.read(Path(halves[0])).load(halves[1])
            else:
                policy, statistics, episodes, in_doubt = load_agent(Path(text), statistics)
        except InputError:
            raise
        except USER_FAULTS as error:
            raise InputError(
                f"The policy '{text}' cannot be loaded: {cause_of(error)}. Give "
                "file.py:function, the .zip of a Stable-Baselines3 model, or an RL Zoo folder."
            ) from error
    if statistics is None and hasattr(policy, "get_vec_normalize_env"):
        statistics = policy.get_vec_normalize_env()
    if not (hasattr(policy, "predict") or callable(policy)):
        raise InputError(f"A policy is a function or a Stable-Baselines3 model, not {policy!r}.")
    if hasattr(inner := getattr(policy, "policy", policy), "lstm_actor"):
        raise InputError(
            f"The policy is RecurrentPPO's {type(inner).__name__}. It acts from a memory, which a "
            "source's policy cannot copy. Leave out --policy to have distrl solve the task."
        )
    return Teacher(policy, statistics, training_return(episodes), in_doubt)


def _likely_wrapper(trained: Any, given: Any, role: str) -> str | None:
    """None if the spaces agree. Infinite bounds say nothing, and neither do number formats."""
    if type(trained) is not type(given):
        return "FlattenObservation or the like" if role == "observation" else "an action wrapper"
    if not isinstance(trained, Box):
        same = flatdim(trained) == flatdim(given)
        return None if same else f"a wrapper that changes its {role}s"
    if trained.shape != given.shape:
        stacked = role == "observation" and trained.low.size % given.low.size == 0
        return "a stack of frames" if stacked else f"a wrapper that adds or drops {role}s"
    bounds = np.array([[trained.low, trained.high], [given.low, given.high]], float)
    finite = (np.abs(bounds) < 1e8).all(0)
    if np.allclose(bounds[0][finite], bounds[1][finite], rtol=1e-4):
        return None
    # Versions of one task differ in the bounds of their sensors, but seldom have these.
    rescaled = (bounds[0, 1] == 1).all() and np.isin(bounds[0, 0], (-1, 0)).all()
    return f"Rescale{role.title()}" if rescaled or role == "action" else None
