"""Runs a policy from its program, which is plain data. See `distrl.policies.program`.

This module needs NumPy and the codec alone, because its text is part of every exported `.py`.
"""

import warnings
from typing import Any

import numpy as np

from distrl.core.codec import action_from, action_values, flatten, through_filter, unbatched

# The statuses of a step. Python raises an error where C and ONNX give NOT_FINITE.
OK, NOT_FINITE, OUT_OF_RANGE = 0, 1, 2


class Runner:
    """Raw observations in, members of the task's action space out. It is deterministic.

    A policy that corrects a controller calls `baseline` once at every step. `action_filter` has
    the last word on each action. After a call, `status` is 0, or 2 if the observation or one that
    the policy remembers is far outside what it was learned from. A batch has an array of them.
    """

    _error: type[Exception] = ValueError

    def __init__(
        self, program: dict[str, Any], baseline: Any = None, action_filter: Any = None
    ) -> None:
        self._program, self.baseline, self.action_filter = program, baseline, action_filter
        self.status: Any = OK
        self._layers = [(np.array(w, float), np.array(b, float)) for w, b in program["layers"]]
        self._state = np.zeros(program["state_size"])
        self._untold = False

    def reset(self) -> None:
        """Start an episode: forget the past, and reset the baseline."""
        self._state, self.status = np.zeros_like(self._state), OK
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
        if states.size or program["with_baseline"]:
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
        actions, statuses = [], []
        for index, row in enumerate(rows):
            action, states[index] = self._step(row, states[index])
            actions.append(action)
            statuses.append(self.status)
        self.status = statuses[0] if batch is None else np.array(statuses)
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

    def _baseline_action(self, observation: Any) -> Any:
        if self.baseline is None:
            raise ValueError("this policy corrects a controller; set policy.baseline to it")
        action = action_values(self._program["action_space"], self.baseline(observation))
        return np.asarray_chkfinite(action).clip(self._program["low"], self._program["high"])

    def _filtered(self, observation: Any, action: Any) -> Any:
        applied = through_filter(self.action_filter, observation, action)
        values = action_values(self._program["action_space"], applied)
        if len(values) != len(self._program["middle"]) or not np.isfinite(values).all():
            raise ValueError(f"the action_filter returned {applied!r}, which is not an action")
        return values

    def _step(self, observation: Any, state: Any) -> tuple[Any, Any]:
        """The action and the next state. The state is the slots, or zeros before the first step."""
        program = self._program
        if program["filtered"] and self.action_filter is None:
            raise self._error(
                "This policy was learned behind an action_filter. Set policy.action_filter to it."
            )
        seen = np.asarray_chkfinite(flatten(program["observation_space"], observation))
        slot = np.concatenate([seen, program["middle"], [0]])
        begun = state.size and state[len(slot) - 1]
        slots = state if begun else np.resize(slot, state.size)
        baseline_action = self._baseline_action(observation) if program["with_baseline"] else []
        action = self._decoded(np.concatenate([seen, slots, baseline_action]))
        if begun and program["largest_move"]:
            last, room = slots[len(seen) : len(slot) - 1], np.array(program["largest_move"])
            action = action.clip(last - room, last + room)
        space = program["action_space"]
        if self.action_filter is not None:
            action = self._filtered(observation, action_from(space, iter(action)))
        if program["single_precision"]:
            action = action.astype(np.float32).astype(float)
        known = np.vstack([seen, slots.reshape(-1, len(slot))[:, : len(seen)]])
        outside = (known < program["trusted_low"]) | (known > program["trusted_high"])
        self.status = OUT_OF_RANGE if outside.any() else OK
        following = np.concatenate([seen, action, [1], slots])[: state.size]
        return action_from(space, iter(action)), following

    def _decoded(self, stacked: Any) -> Any:
        program, activity = self._program, stacked
        for (weights, bias), activation in zip(self._layers, program["activations"], strict=True):
            activity = activity @ weights + bias
            if activation == "relu":
                activity = np.maximum(activity, 0)
            elif activation == "tanh":
                activity = np.tanh(activity)
            elif activation == "softmax":
                activity = np.exp(activity - activity.max())
                activity /= activity.sum()
        if program["discretised_actions"]:
            return np.array(program["discretised_actions"][activity.argmax()], float)
        return activity.clip(program["low"], program["high"])
