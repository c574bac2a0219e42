"""`--simulate`: training in a source's own simulator, set to plausible fits of the target."""

from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from distrl.alignment.phi import Phi
from distrl.alignment.source import Source
from distrl.core.samples import Experience
from distrl.dynamics.calibration import Calibration
from distrl.envs.task import Recipe
from distrl.sources.retraining import Training, train_in
from distrl.sources.study import Study, members_of
from distrl.transfer.rounds import Round
from distrl.transfer.standings import Candidate
from distrl.transfer.tried_sources import TriedSource

_FITS = 12
# A usual training takes this share of `source_steps`, on a large task.
_TRAINING_SHARE = 0.025


@dataclass(frozen=True)
class SimulatedTraining:
    """A running job that trains a policy in a source's simulator."""

    name: str
    phi: Phi
    job: Future[Training]


@dataclass
class Simulators:
    """The simulators of a run's sources.

    `recipes` holds the sources that the run may build, and `spent` counts their steps. They
    make no forecasts: a fit that lacks some of the target's physics can still explain its steps,
    and would then underrate the learners that allow for them.
    """

    recipes: dict[str, Recipe] = field(default_factory=dict)
    spent: int = 0
    warnings: list[str] = field(default_factory=list)
    _families: dict[str, Source] = field(default_factory=dict)
    _trainings: dict[str, Training] = field(default_factory=dict)

    def begin(
        self, this_round: Round, running: list[TriedSource], effort: float
    ) -> SimulatedTraining | None:
        """Refit the leading source that has a simulator, and start training in it."""
        if not (tried := next((each for each in running if self._usable(each)), None)):
            if self.recipes and not self._trainings:
                self.warnings = [
                    "No source that was tried has a simulator with the target's control rate and "
                    "form of angles, so none was used."
                ]
            return None
        name, phi, workers = tried.name, tried.phi, this_round.workers
        settings, rng = this_round.methods.settings, this_round.rng("simulate")
        if name not in self._families:
            study = Study(tried.source, settings, this_round.seed, workers)
            self._families[name] = study.calibratable(self.recipes[name])
            self.spent += study.spent
        source = self._families[name]
        given = source, phi, this_round.experience, this_round.rng("calibrate")
        fit = workers.submit(_calibrated, *given).result()
        self.warnings = [
            f"No setting of the simulator of {name} explains the real steps, so training in it "
            "may not carry over."
        ] * (not fit.explained)
        members = members_of(self.recipes[name], source.ranges, fit.plausible(_FITS, rng))
        size = np.sqrt(source.action_set.workload(len(source.sensor_names)))
        steps = max(_FITS, round(effort * size * _TRAINING_SHARE * settings.source_steps))
        earlier = self._trainings.get(name, tried.shared)
        job = workers.submit(train_in, members, earlier, steps, settings, rng)
        return SimulatedTraining(name, phi, job)

    def _usable(self, tried: TriedSource) -> bool:
        phi = tried.phi
        return tried.name in self.recipes and (phi.rate == 1 or not phi.trusted) and not phi.bent

    def finish(self, running: SimulatedTraining | None, steps: int) -> Iterator[Candidate]:
        """The training's best policy as a candidate, or nothing if it has not improved."""
        if not running:
            return
        name, phi, training = running.name, running.phi, running.job.result()
        self.spent += training.spent
        self._trainings[name] = training
        label = f"seeded learner from {name} (in its simulator, {steps:,} steps)"
        policy = phi.carry(training.best.policy)
        if training.improved:
            yield Candidate(label, "seeded", policy, {name: 1.0}, phi, simulated=True)


def _calibrated(
    source: Source, phi: Phi, experience: Experience, rng: np.random.Generator
) -> Calibration:
    return Calibration.of(source.trained, source.ranges, phi.to_source(experience.steps), rng)
