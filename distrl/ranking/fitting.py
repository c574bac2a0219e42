"""Map one source to a target, and measure how well it then fits."""

from dataclasses import dataclass, replace

import numpy as np

from distrl.alignment.pair import Pair
from distrl.alignment.phi import Phi
from distrl.alignment.probe import Probe
from distrl.alignment.protocols import Carrier, Measure
from distrl.alignment.recognition import AS_GIVEN, RATES
from distrl.alignment.search import align, rough_alignment
from distrl.alignment.seeding import Inferred
from distrl.alignment.source import Source
from distrl.alignment.unchanged import may_be_the_same, named_alike, unchanged_map
from distrl.core import hyperparameters as hyper
from distrl.core.arrays import Array
from distrl.core.samples import Experience
from distrl.core.seeds import generator
from distrl.dynamics.errors import Errors
from distrl.dynamics.machine import Machine
from distrl.ranking.counting import counted_gaps
from distrl.ranking.drbdist import DRBDist, reconstruction
from distrl.ranking.gaps import goal_gap, size_gap
from distrl.ranking.placing import nearest_member
from distrl.ranking.recognising import recognised_maps, told_pairs
from distrl.ranking.scores import RESAMPLES, RankedSource

_MAPS_KEPT = 3
# Two maps are distinct if the source's policy chooses otherwise in this share of the states.
_DIFFERENT_ACTIONS = 0.15


@dataclass(frozen=True)
class Fitting:
    """`prepared` is what the measure made of the source beforehand."""

    source: Source
    prepared: dict[str, Array]
    experience: Experience
    probe: Probe
    measure: Measure
    seed: int
    same_sensors: bool

    def recognised(self) -> tuple[list[Phi], float]:
        """The maps that pair single sensors, if there are any, and the first one's gap in goals."""
        if self.same_sensors:
            return [], np.nan
        return recognised_maps(self.source, self.experience, self.probe, self.seed)

    def ranked(self, maps: list[Phi], outdone: bool) -> RankedSource:
        """From what was `recognised`. A large task's affine search is slow, so it stops early
        if the source is `outdone` by another that is the target's own system."""
        if counted := self._counted():
            return counted
        unchanged = self._unchanged(maps)
        if not (maps or self.same_sensors):
            rng = generator(self.seed, "align", self.source.name)
            roughly = outdone and self.probe.large and not unchanged
            maps = [rough_alignment(self.source, self.probe, rng)] if roughly else self._fitted(rng)
        if unchanged:
            others = [phi for phi in maps if not phi.acts_as(unchanged)]
            explains = self.same_sensors or unchanged.error <= hyper.RECOGNISED
            maps = [unchanged, *others][:_MAPS_KEPT] if explains else [*others, unchanged]
        return self._measured(maps)

    def _unchanged(self, maps: list[Phi]) -> Phi | None:
        """The map that changes nothing, if the source may be the target's own system."""
        source, experience = self.source, self.experience
        if maps and maps[0].unchanged:
            return maps[0]
        vouched_for = self.same_sensors or named_alike(source, experience)
        alike = vouched_for or may_be_the_same(source, self.probe)
        if not alike or (maps and told_pairs(source, experience)):
            return None
        phi = unchanged_map(source, experience.action_set, self.same_sensors)
        phi = replace(phi, vouched_for=vouched_for)
        own = {r: self._errors(source.trained.machine, replace(phi, rate=r)).mean for r in RATES}
        likeliest = min(own, key=own.__getitem__)
        # Slower physics also look like a shorter step, so a rate must gain beyond inference.
        tried = [phi, *[replace(phi, rate=likeliest)] * (own[likeliest] <= hyper.RECOGNISED)]
        fitted = (
            replace(each, error=self._errors(Inferred(source, each, experience).machine, each).mean)
            for each in tried
        )
        return min(fitted, key=lambda each: each.error * (1 if each.rate == 1 else AS_GIVEN))

    def _errors(self, machine: Machine, phi: Phi) -> Errors:
        return reconstruction(machine, phi, self.experience.steps, self.probe)

    def _fitted(self, rng: np.random.Generator) -> list[Phi]:
        """The best affine map, then others under which the source's policy acts differently."""
        source, probe, maps, behaviours = self.source, self.probe, [], list[Array]()
        observations = probe.coordinates.scaling.inverse(probe.states)
        for phi in align(source, probe, rng):
            choices = probe.action_set.nearest(phi.carry(source.policy).act(observations))
            if all(np.mean(choices != other) > _DIFFERENT_ACTIONS for other in behaviours):
                maps.append(phi)
                behaviours.append(choices)
        # Fitted maps crowd out a one-to-one map, which is often the right one at a higher cost.
        paired = [phi for phi in maps[1:] if phi.one_to_one][:1]
        return [maps[0], *paired, *(phi for phi in maps[1:] if not phi.one_to_one)][:_MAPS_KEPT]

    def _measured(self, maps: list[Phi]) -> RankedSource:
        source, phi, measure = self.source, maps[0], self.measure
        pair = Pair(source, self.experience, self.probe, phi)
        carried, figures = (
            measure.carry(self.prepared, pair) if isinstance(measure, Carrier) else (None, {})
        )
        inferred = Inferred(source, phi, self.experience)
        errors = [self._errors(m, phi) for m in (inferred.machine, source.trained.machine)]
        # Each source is resampled on the same runs of steps.
        swings = [e.resampled(RESAMPLES, generator(self.seed, "resample")) - e.mean for e in errors]
        # No resampling shows how much of a score is this machine's own error.
        own = generator(self.seed, "own error", source.name).normal(size=RESAMPLES)
        return RankedSource(
            source=source.name,
            solved=source.solved,
            distance=float(
                figures["distance"] if figures else measure.distance(self.prepared, pair)
            ),
            misfit=max(errors[0].mean, hyper.UNEXPLAINED * phi.guessed),
            goal_gap=goal_gap(inferred, self.probe),
            size_gap=size_gap(source, self.probe),
            maps=maps,
            swings=swings[0] + swings[1] * (type(measure) is DRBDist) + own * errors[0].mean / 2,
            carried=carried,
            figures=figures,
            member=nearest_member(source, inferred.seen, self.seed) if phi.trusted else "",
        )

    def _counted(self) -> RankedSource | None:
        """For the default measure, a source with the target's own discrete states and actions."""
        source, probe = self.source, self.probe
        if type(self.measure) is not DRBDist or probe.action_set != source.action_set:
            return None
        if not (gaps := counted_gaps(source.samples, self.experience.steps)):
            return None
        unlike, goals = gaps
        if goals is None:
            goals = float(source.model.goal.ending_is_good != probe.goal.ending_is_good)
        maps, goals = (
            [unchanged_map(source, probe.action_set, True)],
            goals if probe.rewarded else np.nan,
        )
        return RankedSource(source.name, source.solved, unlike, unlike, goals, 0.0, maps)
