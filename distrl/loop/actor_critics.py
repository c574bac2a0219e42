"""A run's actor-critics. Each round their models are corrected, and they practise in them."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace

import numpy as np

from distrl.alignment.phi import Phi
from distrl.alignment.source import Source
from distrl.core.arrays import Array
from distrl.core.samples import Experience
from distrl.core.transitions import Transitions
from distrl.learners.practice import PractisingAgent
from distrl.learners.soft_actor_critic import SoftActorCritic
from distrl.loop.entrants import Learning, Round
from distrl.loop.race import Race
from distrl.loop.tracks import FamilyModel, Track, can_seed
from distrl.loop.tried_sources import SURVIVORS, TriedSource
from distrl.mappings.translation import Translation
from distrl.models.dynamics import Dynamics, relative_miss
from distrl.models.ensemble import Ensemble
from distrl.models.ensemble_model import EnsembleModel
from distrl.models.lagged import Lagged, holding, with_earlier_actions
from distrl.models.past import Past, Remembering
from distrl.store.learnings import Learnings

# For a large task, as multiples of `learner_updates` in each practice.
_AGENT_UPDATES, _MODEL_UPDATES = 2.0, 0.5
# The effort of an actor-critic while another clearly leads it.
_TRAILING_EFFORT = 0.25


@dataclass(frozen=True)
class Assignment:
    """One actor-critic's part in a round. `effort` is 1 for a usual practice.

    Without a source and its map it is the plain learner. That one starts `afresh`, keeping only its
    model, if it has stopped improving: networks that were fitted to few steps can stay stuck on
    what those showed (Nikishin et al., 2022).
    """

    effort: float
    tried: TriedSource | None = None
    phi: Phi | None = None
    afresh: bool = False

    @property
    def name(self) -> str | None:
        return self.tried.name if self.tried else None


def assignments(
    sources: dict[str, TriedSource], race: Race | None, effort: float, opens_round: bool
) -> list[Assignment]:
    """The plain actor-critic, and one for each leading source that can start one, through the map
    that has done best. Before there is a `race`, a trusted map comes first.

    The first source is not dropped for trailing, since its learner may need some rounds to adapt.
    It only practises less, if its map is a mere guess. Another practises only while it could
    overtake the first.
    """
    if race:
        maps = [(name, c.phi) for c in race.in_order() for name in c.sources if name in sources]
    else:
        maps = [(name, tried.trusted) for name, tried in sources.items()]
        maps += [(name, tried.phi) for name, tried in sources.items()]
    seeded: dict[str, Assignment] = {}
    for name, phi in maps:
        if phi and can_seed(sources[name].source, phi):
            hopeless = race and phi.guessed and name not in race.promising_sources()
            share = _TRAILING_EFFORT if hopeless else 1
            seeded.setdefault(name, Assignment(effort * share, sources[name], phi))
    first = next(iter(seeded), "")
    chosen = [
        each
        for name, each in seeded.items()
        if name == first or (race and race.rivals(name, first))
    ]
    trailing = race and race.plain_is_beaten()
    stuck = bool(opens_round and race and race.plain_is_stuck())
    plain = Assignment(effort * (_TRAILING_EFFORT if trailing else 1), afresh=stuck)
    return [*chosen[:SURVIVORS], plain]


@dataclass(frozen=True)
class Corrected:
    """A track with its model refitted, and what the model had predicted for the new steps."""

    track: Track
    model: Dynamics
    real_changes: Array
    predicted_changes: Array

    @property
    def miss(self) -> float:
        return relative_miss(self.predicted_changes, self.real_changes)


@dataclass(frozen=True)
class Practice:
    assignment: Assignment
    corrected: Corrected
    learning: Learning


class ActorCritics:
    """An `offline` run has only a log to learn from.

    `saved` holds, by source, what an earlier process learned. A new track goes on from that.
    """

    def __init__(self, offline: bool) -> None:
        self._offline, self.saved = offline, dict[str | None, Learnings]()
        self._lag = 0
        # By source: the map that the track began from, the track, and the steps that it has seen.
        self._tracks: dict[str | None, tuple[Phi | None, Track, int]] = {}

    def learnings(self) -> dict[str | None, Learnings]:
        return self.saved | {
            name: Learnings(track.trainer.learned, self._of_single_steps(track))
            for name, (_, track, _) in self._tracks.items()
        }

    def _of_single_steps(self, track: Track) -> Ensemble:
        """Neither a library nor a later process knows of the lag."""
        if not self._lag:
            return track.ensemble
        held = holding(len(track.trainer.learned.controls.matrix), self._lag)
        return replace(track.ensemble, actions=held.then(track.ensemble.actions))

    def practise(
        self, this_round: Round, assignments: Sequence[Assignment], workload: float, lag: int
    ) -> list[Practice]:
        """It returns once the models are fitted, while the learners are still at work.

        The models take `lag` earlier actions, which the learners do not see.
        """
        self._lag = lag
        workers, settings, practices = this_round.workers, this_round.methods.settings, []
        fits = [self._correct(this_round, each, workload) for each in assignments]
        for assignment, fit in zip(assignments, fits, strict=True):
            corrected, name = fit.result(), assignment.name
            # Under a large budget, a practice grows with the steps that it has to take in.
            usual = workload * max(_AGENT_UPDATES * settings.learner_updates, this_round.steps / 10)
            updates = max(2, round(assignment.effort * usual))
            agent = PractisingAgent(
                corrected.track.trainer, corrected.model, updates, bool(name), self._offline
            )
            rng = this_round.rng("practise", name or "")
            job = workers.submit(agent.learn, this_round.situations, settings, rng)
            label = f"actor-critic, {this_round.steps:,} steps"
            learning = Learning(job, {name: 1.0} if name else {}, label, assignment.phi)
            practices.append(Practice(assignment, corrected, learning))
        return practices

    def finish(self, practices: Sequence[Practice], steps: int) -> dict[str, Translation]:
        """Wait for the learners, and hold their state for the next round.

        Returns some of the steps that each source's dynamics gave them.
        """
        translations = {}
        for practice in practices:
            learned, corrected, name = (
                practice.learning.job.result(),
                practice.corrected,
                practice.assignment.name,
            )
            assert isinstance(learned.agent, PractisingAgent)
            track = replace(corrected.track, trainer=learned.agent.trainer)
            self._tracks[name] = practice.assignment.phi, track, steps
            if name and track.source_steps and learned.imagined:
                changes = corrected.real_changes, corrected.predicted_changes
                imagined = _present(learned.imagined, changes[0].shape[1])
                translations[name] = Translation(imagined, *changes, corrected.miss)
        return translations

    def _correct(
        self, this_round: Round, assignment: Assignment, workload: float
    ) -> Future[Corrected]:
        phi, track, seen = self._tracks.get(assignment.name, (None, None, 0))
        if phi is not assignment.phi:
            track, seen = None, 0
        settings = this_round.methods.settings
        updates = _MODEL_UPDATES * settings.learner_updates * np.sqrt(workload * assignment.effort)
        return this_round.workers.submit(
            _corrected,
            track,
            assignment.tried.shared if assignment.tried and not track else None,
            assignment.phi,
            assignment.afresh,
            this_round.past,
            self._lag,
            None if track else self.saved.pop(assignment.name, None),
            seen,
            round(updates),
            settings.discount,
            this_round.methods.uses_machine,
            this_round.rng("correct", assignment.name or ""),
            trainer=True,
        )


def _present(situated: Transitions, sensors: int) -> Transitions:
    now, following = situated.observations, situated.next_observations
    return replace(
        situated, observations=now[:, :sensors], next_observations=following[:, :sensors]
    )


def _corrected(
    track: Track | None,
    source: Source | None,
    phi: Phi | None,
    afresh: bool,
    past: Past,
    lag: int,
    saved: Learnings | None,
    seen: int,
    updates: int,
    discount: float,
    with_machine: bool,
    rng: np.random.Generator,
) -> Corrected:
    experience = past.experience
    if source and phi:
        track = Track.seeded(source, phi, experience, discount, with_machine, rng)
    if afresh or not track:
        plain = Track.plain(experience, discount, rng)
        track = replace(track, trainer=plain.trainer) if track else plain
    if saved:
        trainer = SoftActorCritic(saved.actor_critic, discount)
        track = replace(track, trainer=trainer, ensemble=saved.ensemble)
    track, fitted = track.remembering(past).lagging(experience.action_set, lag), past.for_plant
    if lag:
        fitted = replace(fitted, steps=with_earlier_actions(fitted.steps, fitted.action_set, lag))
    new = fitted.steps[seen:].sample(2000, rng)
    model = EnsembleModel.fit(track.ensemble, track.source_steps, fitted, updates, rng)
    predicted = track.ensemble.expected(new)[0]
    best = Corrected(replace(track, ensemble=model.ensemble), model, new.changes, predicted)
    if track.machine:
        best = _or_the_machine(best, new, experience, rng)
    if not (lag or past.memory.length):
        return replace(best, model=past.model(best.model))
    extended = (
        Lagged.of(past.model(model), fitted.action_set, lag) if lag else Remembering.of(model, past)
    )
    # Rollouts start from the source's states too, or the actor would forget what to do there.
    visited = np.hstack([model.visited, model.visited_actions[:, past.memory.controls :]])
    return replace(best, model=replace(extended, visited=visited))


def _or_the_machine(
    tuned: Corrected, new: Transitions, experience: Experience, rng: np.random.Generator
) -> Corrected:
    """A family's machine makes the samples, until fine-tuning predicts the `new` steps better."""
    before = tuned.track.machine
    assert before
    machine = FamilyModel.of(before.family, before.passage, experience.steps)
    track, predicted = replace(tuned.track, machine=machine), before.ensemble.expected(new)[0]
    if relative_miss(predicted, new.changes) > tuned.miss:
        return replace(tuned, track=track)
    ensemble = replace(machine.ensemble, ending_layers=track.ensemble.ending_layers)
    model = EnsembleModel.fit(ensemble, machine.samples, experience, 0, rng, translated=True)
    return Corrected(track, model, new.changes, predicted)
