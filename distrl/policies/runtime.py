"""Runs a policy from its program, which is plain data. See `distrl.policies.program`.

This module needs NumPy and the codec alone, because its text is part of every exported `.py`.
"""

import warnings
from typing import Any

import numpy as np

from distrl.core.codec import action_from, flatten, unbatched


class Runner:
    """Raw observations in, members of the task's action space out. It is deterministic.

    A policy that corrects a controller calls `baseline` once at every step.
    """

    _error: type[Exception] = ValueError

    def __init__(self, program: dict[str, Any], baseline: Any = None) -> None:
        self._program, self.baseline = program, baseline
        self._layers = [(np.array(w, float), np.array(b, float)) for w, b in program["layers"]]
        self._state = np.zeros(program["state_size"])
        self._untold = False

    def reset(self) -> None:
        """Start an episode: forget the past, and reset the baseline."""
        self._state = np.zeros_like(self._state)
        if hasattr(self.baseline, "reset"):
            self.baseline.reset()

    def __call__(self, observation: Any) -> Any:
        action, self._state = self._step(observation, self._state)
        return action

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[Any, Any]:
        """Stable-Baselines3's convention: one observation or a batch, and the state to give back.

        An episode starts where `state` is None or `episode_start` is true.
        """
        program = self._program
        batch = unbatched(program["observation_space"], observation)
        rows = [observation] if batch is None else batch
        states = np.zeros((len(rows), program["state_size"]))
        if states.size or program["advised"]:
            starting = np.resize(state is None or episode_start, len(rows)).astype(bool)
            if state is not None:
                states[~starting] = np.reshape(state, states.shape)[~starting]
            self._prepare_baseline(starting)
            untold = state is None and episode_start is None
            if untold and self._untold:
                warnings.warn(
                    "predict starts a new episode whenever it is given no state, so the policy's "
                    "memory, limit on changes and baseline were reset. Pass back the state that it "
                    "returns, or call policy(observation).",
                    stacklevel=2,
                )
            self._untold = untold
            state = states
        actions = []
        for index, row in enumerate(rows):
            action, states[index] = self._step(row, states[index])
            actions.append(action)
        result = actions[0] if batch is None else actions
        return result if "spaces" in program["action_space"] else np.asarray(result), state

    def _prepare_baseline(self, starting: Any) -> None:
        if getattr(self.baseline, "has_state", hasattr(self.baseline, "reset")):
            if len(starting) > 1:
                raise self._error(
                    "The baseline has a state, so the policy follows one episode and cannot take "
                    "a batch of observations. Load one policy for each environment."
                )
            if starting[0]:
                self.baseline.reset()

    def _advice(self, observation: Any) -> Any:
        if self.baseline is None:
            raise ValueError("this policy corrects a controller; set policy.baseline to it")
        action = flatten(self._program["action_space"], self.baseline(observation))
        return action.clip(self._program["low"], self._program["high"])

    def _step(self, observation: Any, state: Any) -> tuple[Any, Any]:
        """The action and the next state. The state is the slots, or zeros before the first step."""
        program = self._program
        seen = np.asarray_chkfinite(flatten(program["observation_space"], observation))
        slot = np.concatenate([seen, program["middle"], [0]])
        begun = state.size and state[len(slot) - 1]
        slots = state if begun else np.resize(slot, state.size)
        advice = self._advice(observation) if program["advised"] else []
        action = self._decoded(np.concatenate([seen, slots, advice]))
        if begun and program["largest_move"]:
            last, room = slots[len(seen) : len(slot) - 1], np.array(program["largest_move"])
            action = action.clip(last - room, last + room)
        if program["single_precision"]:
            action = action.astype(np.float32).astype(float)
        following = np.concatenate([seen, action, [1], slots])[: state.size]
        return action_from(program["action_space"], iter(action)), following

    def _decoded(self, situation: Any) -> Any:
        program, activity = self._program, situation
        for (weights, bias), activation in zip(self._layers, program["activations"], strict=True):
            activity = activity @ weights + bias
            if activation == "relu":
                activity = np.maximum(activity, 0)
            elif activation == "tanh":
                activity = np.tanh(activity)
            elif activation == "softmax":
                activity = np.exp(activity - activity.max())
                activity /= activity.sum()
        if program["menu"]:
            return np.array(program["menu"][activity.argmax()], float)
        return activity.clip(program["low"], program["high"])
