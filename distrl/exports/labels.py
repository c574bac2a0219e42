"""What an export says about its inputs and outputs, and about which policy it is."""

import math
from dataclasses import dataclass, field

from gymnasium.spaces import Box, flatten_space

from distrl.store.policies import StoredPolicy

_Bounds = list[list[float | None]]


@dataclass(frozen=True)
class Labels:
    """A pair of bounds is the lowest and the highest value, with None where none is declared."""

    sensor_names: list[str] = field(default_factory=list)
    sensor_bounds: _Bounds = field(default_factory=list)
    control_names: list[str] = field(default_factory=list)
    control_bounds: _Bounds = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)
    set_points: dict[str, str] = field(default_factory=dict)
    step_seconds: float | None = None
    policy_hash: str | None = None

    @classmethod
    def of(cls, policy: StoredPolicy) -> "Labels":
        task, controls = policy.task, policy.spaces.action_set.controls
        sensors = flatten_space(policy.spaces.observation_space)
        assert isinstance(sensors, Box)
        return cls(
            task.sensor_names,
            [
                [end if math.isfinite(end) else None for end in map(float, ends)]
                for ends in zip(sensors.low, sensors.high, strict=True)
            ],
            task.named_controls(len(controls)),
            [[float(control.low), float(control.high)] for control in controls],
            task.units,
            task.set_points,
            task.step_seconds,
            policy.hash,
        )
