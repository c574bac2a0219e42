"""The eight targets of the main benchmark. None is in the library, and each seed rewires it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import gymnasium as gym

from benchmarks.bodies import Lagging, Rewired, Slowed, Unwound, changed
from benchmarks.loops import Motor

PEERS_BUDGET = 2000
_REACHERS_ANGLES = [(0, 2), (1, 3)]


@dataclass(frozen=True)
class Target:
    """`physics` builds the changed plant, with the sensors of its `body` in the library.

    Attributes:
        controls: whether the control experiments run on it.
    """

    name: str
    body: str
    physics: Callable[[], gym.Env]
    lag: float = 0.0
    repeat: int = 1
    angles: bool = False
    wiring: dict = field(default_factory=dict)
    controls: bool = False

    def plain(self):
        env = Lagging(self.physics(), self.lag) if self.lag else self.physics()
        if self.repeat > 1:
            return gym.wrappers.TimeLimit(Slowed(env, self.repeat), 1000 // self.repeat)
        return env

    def disguised(self, seed):
        env = Unwound(self.plain(), _REACHERS_ANGLES) if self.angles else self.plain()
        return Rewired(env, seed, **self.wiring)


def _eight(weak, lagging, lame, uphill, slow, reacher, lander, motor):
    hopper, cheetah, walker = (
        partial(partial, changed, f"{body}-v5") for body in ("Hopper", "HalfCheetah", "Walker2d")
    )
    fly = partial(gym.make, "LunarLanderContinuous-v3", enable_wind=True, **lander)
    arm, gaps = partial(changed, "Reacher-v5", **reacher), {"missing": 1, "extra": 2}
    targets = [
        Target("weak Hopper", "Hopper-v5", hopper(**weak), controls=True),
        Target("lagging Hopper", "Hopper-v5", hopper(**lagging), lag=0.3),
        Target("lame HalfCheetah", "HalfCheetah-v5", cheetah(**lame), wiring=gaps),
        Target("uphill HalfCheetah", "HalfCheetah-v5", cheetah(**uphill), controls=True),
        Target("slow Walker2d", "Walker2d-v5", walker(**slow), repeat=2, controls=True),
        Target("Reacher", "Reacher-v5", arm, angles=True, controls=True),
        Target("lander", "LunarLanderContinuous-v3", fly),
        Target("motor", "Motor", partial(Motor, delay=1, **motor)),
    ]
    return {target.name: target for target in targets}


# Designs and constants are chosen on these, with seeds under 100.
TUNING = _eight(
    weak={"mass": 1.1, "gears": 0.7, "gravity": 1.1},
    lagging={"mass": 1.2, "friction": 0.8},
    lame={"gears": [1, 1, 0.4, 0.5, 1, 1], "gravity": 1.15},
    uphill={"slope": 0.14, "mass": 1.25},
    slow={"mass": 1.2, "friction": 1.2},
    reacher={"gears": 0.55, "damping": 1.3},
    lander={"gravity": -11.0, "wind_power": 13.0},
    motor={"resistance": 0.024, "inductance": 1.8e-4, "flux": 0.18, "noise": 0.01},
)
# The reported figures come from these. They are not run until the design is settled, and if they
# then lead to a change, fresh ones take their place. No member of a source's family has a slope,
# another control rate or a wind.
REPORTED = _eight(
    weak={"mass": 1.25, "gears": 0.8, "friction": 0.85},
    lagging={"mass": 0.9, "gravity": 1.1, "damping": 1.25},
    lame={"gears": [1, 0.4, 1, 0.5, 1, 1], "mass": 1.1},
    uphill={"slope": 0.13, "gears": 0.85, "friction": 1.1},
    slow={"mass": 1.15, "gears": 0.9, "damping": 1.2},
    reacher={"gears": 0.5, "damping": 1.15},
    lander={"gravity": -11.5, "wind_power": 10.0},
    motor={"resistance": 0.019, "inductance": 2.4e-4, "flux": 0.15, "noise": 0.01},
)
SEEDS = (801, 802, 803)
