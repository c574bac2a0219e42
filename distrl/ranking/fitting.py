"""Map one source to a target, and measure how well it then fits."""

from dataclasses import dataclass, replace

import numpy as np

from distrl.alignment.pair import Pair
from distrl.alignment.phi import RECOGNISED, Phi
from distrl.alignment.probe import Probe
from distrl.alignment.search import align, realign, rough_alignment
from distrl.alignment.source import Source
from distrl.alignment.unchanged import may_be_the_same, named_alike, unchanged_map
from distrl.core.arrays import Array
from distrl.core.regression import correlation
from distrl.core.samples import Experience
from distrl.core.seeds import generator
from distrl.distances.counting import counted_gaps
from distrl.distances.drbdist import DRBDist, in_source_terms, reconstruction_error
from distrl.distances.gaps import goal_gap, size_gap, with_endings
from distrl.distances.protocol import Carrier, Measure
from distrl.ranking.placing import likeliest_rate, nearest_member
from distrl.ranking.recognising import recognised_maps, told_pairs
from distrl.ranking.scores import RankedSource

_MAPS_KEPT = 3
_DIFFERENT_ACTIONS = 0.15
_RESAMPLED_RUN = 25
RESAMPLES = 10
# An affine map of a large task proves nothing, so its misfit is never counted as less than this.
_UNPROVEN = 0.75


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

    def ranked(self, maps: list[Phi], goals: float, outdone: bool) -> RankedSource:
        """From what was `recognised`. A large task's affine search is slow, so it stops early
        if the source is `outdone` by another that is the target's own system."""
        source, experience, probe = self.source, self.experience, self.probe
        if counted := self._counted():
            return counted
        told = bool(maps and told_pairs(source, experience))
        unchanged = maps[0] if maps and maps[0].unchanged else None
        alike = (
            self.same_sensors or may_be_the_same(source, probe) or named_alike(source, experience)
        )
        if alike and not (unchanged or told):
            unchanged = unchanged_map(source, probe, self.same_sensors, self._rng("unchanged"))
        ranked = (
            self._recognised(maps, goals, unchanged)
            if maps
            else self._aligned(unchanged, outdone and probe.large)
        )
        phi = ranked.trusted
        if not (phi and source.family and type(self.measure) is DRBDist):
            return ranked
        return self._explained(ranked, phi)

    def resampled(self, ranked: RankedSource) -> list[float]:
        """Scores on block-bootstrap copies of the probe, the same for every source, with φ
        refitted."""
        if ranked.well_judged:
            return [ranked.score] * RESAMPLES
        probe, scores = self.probe, []
        for copy in range(RESAMPLES):
            rng = generator(self.seed, "resample", copy)
            firsts = rng.integers(len(probe), size=1 + len(probe) // _RESAMPLED_RUN)
            rows = probe[(firsts[:, None] + np.arange(_RESAMPLED_RUN)).ravel() % len(probe)]
            again = replace(self, probe=rows)._measured(
                realign(self.source, rows, ranked.maps[0], rng)
            )
            scores.append(replace(again, rehearsal_gap=ranked.rehearsal_gap).score)
        return scores

    def _rng(self, purpose: str) -> np.random.Generator:
        return generator(self.seed, purpose, self.source.name)

    def _pair(self, phi: Phi) -> Pair:
        return Pair(self.source, self.experience, self.probe, phi)

    def _measured(self, phi: Phi) -> RankedSource:
        pair, measure, prepared = self._pair(phi), self.measure, self.prepared
        carried, figures = (
            measure.carry(prepared, pair) if isinstance(measure, Carrier) else (None, {})
        )
        return RankedSource(
            source=self.source.name,
            solved=self.source.solved,
            distance=float(figures["distance"] if figures else measure.distance(prepared, pair)),
            goal_gap=goal_gap(pair),
            size_gap=size_gap(pair),
            maps=[phi],
            rehearsal_gap=1.0 if self.probe.rewarded else np.nan,
            carried=carried,
            figures=figures,
        )

    def _recognised(self, maps: list[Phi], goals: float, unchanged: Phi | None) -> RankedSource:
        """`goals` is how far the machine's rewards are from the target's."""
        ranked = self._measured(phi := maps[0])
        ranked = replace(ranked, maps=maps, unchanged=unchanged, well_judged=phi.trusted)
        varied = self.probe.goal.reward_varies and self.source.model.goal.reward_varies
        if (phi.trusted or self.probe.large) and self.probe.rewarded and varied:
            return replace(ranked, goal_gap=with_endings(goals, self._pair(phi)))
        return ranked

    def _aligned(self, unchanged: Phi | None, roughly: bool = False) -> RankedSource:
        if unchanged and self.same_sensors:
            maps = [unchanged]
        elif roughly and not unchanged:
            maps = [rough_alignment(self.source, self.probe, self._rng("align"))]
        else:
            maps = self._distinct_maps()
        if self.probe.large and not unchanged:
            maps = [replace(phi, residual=max(phi.residual, _UNPROVEN**2)) for phi in maps]
        return replace(self._measured(maps[0]), maps=maps, unchanged=unchanged)

    def _distinct_maps(self) -> list[Phi]:
        """The best map, then others under which the source's policy acts differently."""
        source, probe, maps, behaviours = self.source, self.probe, [], list[Array]()
        observations = probe.coordinates.frame.inverse(probe.states)
        for phi in align(source, probe, self._rng("align")):
            choices = probe.action_set.nearest(phi.carry(source.policy).act(observations))
            if all(np.mean(choices != other) > _DIFFERENT_ACTIONS for other in behaviours):
                maps.append(phi)
                behaviours.append(choices)
        # Fitted maps crowd out a one-to-one map, which is often the right one at a higher cost.
        paired = [phi for phi in maps[1:] if phi.one_to_one][:1]
        return [maps[0], *paired, *(phi for phi in maps[1:] if not phi.one_to_one)][:_MAPS_KEPT]

    def _explained(self, ranked: RankedSource, phi: Phi) -> RankedSource:
        """The figures of the source's machine, if it explains the target once its hidden layer has
        been inferred. The smooth model knows only the source itself, and no contacts."""
        family, seen = self.source.family, in_source_terms(phi, self.experience.steps)
        assert family
        rate = phi.rate if phi.sureness is not None else likeliest_rate(family.machine, seen)
        machine = family.inferred(seen, rate)
        # Noise is no misfit, but it hides how much of the rest is one.
        misfit = min(reconstruction_error(machine, seen, rate), np.sqrt(phi.residual))
        if misfit > RECOGNISED and not self.same_sensors:
            return ranked
        phi, running = replace(phi, rate=rate, residual=misfit**2), ~seen.terminated
        goals, maps = goal_gap(pair := self._pair(phi)), ranked.maps
        if self.probe.rewarded and self.probe.goal.reward_varies:
            agreement = correlation(machine.predict(seen, rate)[running, -1], seen.rewards[running])
            goals = min(goals, with_endings((1 - agreement) / 2, pair))
        return replace(
            ranked,
            distance=self.measure.distance(self.prepared, pair),
            goal_gap=float(goals),
            size_gap=size_gap(pair) * (not phi.unchanged),
            maps=[phi, *(other for other in maps if not other.acts_as(phi))][:_MAPS_KEPT],
            unchanged=phi if phi.unchanged else None,
            member=nearest_member(self.source, seen, self.seed),
            well_judged=True,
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
        phi = unchanged_map(source, probe, True, self._rng("unchanged"))
        phi, goals = replace(phi, residual=unlike), goals if probe.rewarded else np.nan
        return RankedSource(
            source.name, source.solved, unlike, goals, 0.0, [phi], phi, well_judged=True
        )
