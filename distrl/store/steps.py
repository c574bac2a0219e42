"""Transitions as Parquet."""

import io

import numpy as np
import pandas as pd

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.transitions import Transitions


def steps_table(steps: Transitions, action_set: ActionSet) -> pd.DataFrame:
    def numbered(prefix: str, values: Array) -> dict[str, Array]:
        return {f"{prefix}_{index}": column for index, column in enumerate(values.T)}

    whole = [c.discrete and bool((c.levels(0) % 1 == 0).all()) for c in action_set.controls]
    columns = zip(numbered("action", steps.actions).items(), whole, strict=True)
    actions = {name: values.astype(int) if cast else values for (name, values), cast in columns}
    return pd.DataFrame(
        numbered("obs", steps.observations)
        | ({"action": actions["action_0"]} if len(actions) == 1 else actions)
        | {"reward": steps.rewards}
        | numbered("next_obs", steps.next_observations)
        | {"terminated": steps.terminated, "truncated": steps.truncated}
    )


def encode_steps(steps: Transitions, action_set: ActionSet) -> bytes:
    return steps_table(steps, action_set).to_parquet()


def decode_steps(content: bytes) -> Transitions:
    return table_steps(pd.read_parquet(io.BytesIO(content)))


def table_steps(table: pd.DataFrame) -> Transitions:
    observations, actions, following = (
        np.ascontiguousarray(table.filter(regex=f"^{prefix}"), float)
        for prefix in ("obs", "action", "next_obs")
    )
    rewards, terminated, truncated = (
        table[name].to_numpy() for name in ("reward", "terminated", "truncated")
    )
    return Transitions(observations, actions, rewards, following, terminated, truncated)
