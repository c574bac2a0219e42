"""Place a target among the members of a source's family."""

from dataclasses import dataclass, replace

import numpy as np

from distrl.alignment.probe import Probe
from distrl.alignment.search import align
from distrl.alignment.source import Source
from distrl.alignment.unchanged import may_be_the_same
from distrl.core.arrays import Array
from distrl.core.samples import Experience
from distrl.core.seeds import generator
from distrl.core.transitions import Transitions
from distrl.dynamics.calibration import Calibration
from distrl.dynamics.fitting import best_member

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 400
TRAJECTORY_STEPS = 25


@dataclass(frozen=True)
class Placement:
    """`steps` are the target's, in the source's terms."""

    steps: Transitions
    calibration: Calibration

    @classmethod
    def of(cls, source: Source, steps: Transitions, seed: int, mapped: bool) -> "Placement":
        rng = generator(seed, "calibrate")
        calibration = Calibration.of(source.trained, source.ranges, steps, rng)
        return cls(steps, replace(calibration, mapped=mapped))

    def trajectories(self, source: Source, seed: int) -> dict[str, Array]:
        """The last steps' observations: real, and as predicted from the actions alone by the
        nominal member and by the one that fits the steps before them."""
        steps, machine = self.steps, source.trained.machine
        first = len(steps) - min(round(_HELD_OUT_SHARE * len(steps)), _MOST_HELD_OUT)
        fit = best_member(machine, steps[:first].closed(), generator(seed, "held out"))
        rows = np.arange(len(steps)) - first
        restarts = (steps.first_rows | (rows % TRAJECTORY_STEPS == 0))[first:]
        return {
            "real": steps.next_observations[first:],
            "before": machine.trajectory(steps, restarts),
            "after": replace(machine, hidden=machine.hidden_of(fit.code)).trajectory(
                steps, restarts
            ),
            "restarts": np.broadcast_to(restarts[:, None], steps.observations[first:].shape),
        }


def place(
    source: Source, experience: Experience, same_shape: bool, same_sensors: bool, seed: int
) -> Placement:
    """The sensors are taken as they are where that can be. A map is searched for only if they do
    not read like the source's, since a map could also hide what the family lacks."""
    direct = Placement.of(source, experience.steps, seed, False) if same_shape else None
    if direct and (same_sensors or direct.calibration.explained):
        return direct
    probe = Probe.of_target(experience, None, generator(seed, "probe"))
    if direct and may_be_the_same(source, probe):
        return direct
    phi = align(source, probe, generator(seed, "align", source.name))[0]
    mapped = Placement.of(source, phi.to_source(experience.steps), seed, True)
    return direct if direct and not mapped.calibration.explained else mapped


def nearest_member(source: Source, steps: Transitions, seed: int) -> str:
    """The member of a declared family that explains the steps, in words, if one does."""
    if not (source.declared and source.ranges):
        return "one of the family" * source.declared
    if not (calibration := Placement.of(source, steps, seed, False).calibration).explained:
        return ""
    values = source.ranges.values(calibration.fit.code)
    return ", ".join(f"{name}={value:.3g}" for name, value in values.items())
