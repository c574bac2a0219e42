"""A family as an entry stores it, and the model and samples that it gives for a target."""

from dataclasses import dataclass, replace

import numpy as np

from distrl.core.arrays import Array
from distrl.core.transitions import Transitions
from distrl.family.evidence import Evidence, validated_ridge
from distrl.family.fitting import LARGEST_RESIDUAL, Accuracy
from distrl.family.machine import FamilyMachine
from distrl.models.ensemble import Ensemble


@dataclass(frozen=True)
class Family:
    """A family's machine and samples, in the source's own sensors and actions.

    Attributes:
        samples: steps of many members.
        nominal: the hidden layer of the task with its own arguments.
        accuracy: how well calibration did on members that the machine never saw.
    """

    machine: FamilyMachine
    samples: Transitions
    nominal: Array
    accuracy: Accuracy

    def model(self, steps: Transitions, corrected: bool = True) -> Ensemble:
        """The target's dynamics, with the machine's hidden layer inferred from its steps.

        If `corrected`, a cross-validated linear fit to the residuals is added.
        """
        evidence = Evidence.of(self.machine, steps, calibrating=False)
        hidden = evidence.hidden()
        translation = self.machine.rbm.translation(hidden)
        if corrected:
            residuals = evidence.residuals(hidden)
            largest = LARGEST_RESIDUAL * evidence.scales(residuals)
            left = residuals.clip(-largest, largest)
            layers = evidence.source_layer.astype(float)
            translation = translation + [validated_ridge(layer, left)[0] for layer in layers]
        return self.machine.ensemble(translation)

    def rewards(self, steps: Transitions) -> tuple[Array, Array]:
        """The predicted and the real rewards of the steps that do not terminate."""
        going = steps[~steps.terminated | steps.terminated.all()]
        return self.model(steps, corrected=False).expected(going)[1], going.rewards

    def translated(self, model: Ensemble) -> Transitions:
        """The samples, with what the target would have done in their states."""
        samples = self.samples
        changes, rewards = model.expected(samples)
        reached = samples.observations + changes
        ended, prizes = model.endings(model.states(reached))
        rewards = rewards + ended * prizes
        return Transitions(samples.observations, samples.actions, rewards, reached, ended, ~ended)

    def as_nominal(self, steps: Transitions) -> Transitions:
        """The target's steps, less the predicted difference between its member and the nominal."""
        machine = self.machine
        nominal = machine.ensemble(machine.rbm.translation(self.nominal))
        apart = self.model(steps, corrected=False).expected(steps)[0] - nominal.expected(steps)[0]
        return replace(steps, next_observations=np.asarray(steps.next_observations - apart))
