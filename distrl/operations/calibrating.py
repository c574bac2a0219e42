"""`distrl calibrate`: probe a target, and find the member of a family that it is."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from distrl.alignment.probe import Probe
from distrl.alignment.source import Source
from distrl.alignment.unchanged import may_be_the_same, same_shape
from distrl.core.episodes import History
from distrl.core.errors import InputError
from distrl.core.frames import Frame
from distrl.core.samples import Experience
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.core.workers import Workers
from distrl.envs.task import Recipe
from distrl.family.survey import RANDOM_SHARE, straying
from distrl.loop.episodes import EpisodeRequest, Episodes, one_lane
from distrl.loop.ledger import Ledger
from distrl.loop.recorded_steps import FEWEST_ROWS
from distrl.operations.context import Context, each_apart, raise_failures
from distrl.operations.data import brought_history
from distrl.operations.families import can_simulate
from distrl.operations.inspection import Inspected
from distrl.operations.journalling import journalled_ledger, scratch_folder
from distrl.operations.resolve import stored_recipe
from distrl.ranking.placing import Placement, place
from distrl.sources.study import Study
from distrl.store.calibrations import write_calibration
from distrl.store.entries import Entry
from distrl.store.manifests import RequestManifest
from distrl.store.tasks import outline


def simulator_for(entry: Entry, simulate: bool) -> Recipe | None:
    """The entry's simulator if it may be run. An entry with nothing to calibrate is refused."""
    manifest, name = entry.manifest, entry.source.name
    if not (manifest.vary or (simulate and can_simulate(manifest))):
        hint = " Or use --simulate to fit its actuators' gains and lag." * can_simulate(manifest)
        raise InputError(
            f"'{name}' has no parameters to calibrate. Give their ranges with "
            f"`distrl add {name} --vary NAME=LOW:HIGH --replace`.{hint}"
        )
    return stored_recipe(name, manifest.task) if simulate else None


@dataclass(frozen=True, kw_only=True)
class Calibrating:
    """With a `simulator`, the family is sampled again near the first answer."""

    context: Context
    entry: Entry
    target: Inspected
    simulator: Recipe | None
    probe: int
    same_sensors: bool
    settings: Settings
    seed: int
    out: Path | None

    @property
    def _same_shape(self) -> bool:
        manifest = self.entry.manifest
        return same_shape(outline(manifest.name, manifest.task), self.target.outline)

    @property
    def _order(self) -> Frame:
        """Puts sensors that have the source's names in the source's order."""
        ours, theirs = self.target.outline.sensor_names, self.entry.source.sensor_names
        named = sorted(ours) == sorted(theirs) and len(set(ours)) == len(ours)
        order = [ours.index(name) for name in theirs] if named else slice(None)
        return Frame.linear(np.eye(len(ours))[:, order])

    def run(self, data: Sequence[str | os.PathLike[str]]) -> dict[str, Any]:
        target, source = self.target, self.entry.source
        if self.same_sensors and not self._same_shape:
            raise InputError(
                f"--same-sensors needs a target with the {len(source.sensor_names)} sensors and "
                f"the actions of '{source.name}', and those of '{target.name}' differ."
            )
        brought = brought_history(target, data, rewarded=False)
        with self.context.workers() as workers:
            work = target.hosted(partial(self._probe_and_fit, brought, workers))
            patience = self.settings.step_timeout
            results, errors = each_apart([(target.name, work)], target.live, 1, patience)
        raise_failures(errors, [], "")
        if self.out:
            from distrl.report.pages import write_report

            write_report(self.out)
        return results[0]

    def _probe_and_fit(self, brought: History, workers: Workers) -> dict[str, Any]:
        target, budget = self.target, max(0, self.probe - brought.rows)
        options = {"command": "calibrate", "budget": budget, "seed": self.seed}
        request = RequestManifest(
            target=target.name,
            task=target.stored,
            options=options | {"settings": asdict(self.settings)},
            sources={self.entry.source.name: self.entry.manifest.content_hash},
        )
        shown = self.context.progress, f"Probing {target.name}"
        with target.open() as opened, ExitStack() as stack:
            folder = self.out or stack.enter_context(scratch_folder())
            ledger = stack.enter_context(
                journalled_ledger(folder, request, opened, brought, *shown)
            )
            ledger.follow(self._episodes(ledger))
            return self._fit(ledger, workers)

    def _episodes(self, ledger: Ledger) -> Episodes[None]:
        """Random steps, and then the source's policy if the sensors can be trusted as they are."""
        source, rng = self.entry.source, generator(self.seed, "calibration probe")
        yield from ledger.probe(max(FEWEST_ROWS, round(RANDOM_SHARE * self.probe)))
        ledger.rest()
        if ledger.remaining and ledger.may_act_at_random and self._same_shape:
            seen = Probe.of_target(self._experience(ledger), None, rng)
            if self.same_sensors or may_be_the_same(source, seen):
                policy = straying(source.policy.behind(self._order), ledger.action_set, rng)
                while ledger.remaining:
                    yield EpisodeRequest(one_lane(policy), "explore", source.name)
        yield from ledger.probe(self.probe)

    def _experience(self, ledger: Ledger) -> Experience:
        steps, order = ledger.history.steps, self._order
        ordered = replace(
            steps,
            observations=order(steps.observations),
            next_observations=order(steps.next_observations),
        )
        return replace(ledger.experience, steps=ordered)

    def _fit(self, ledger: Ledger, workers: Workers) -> dict[str, Any]:
        source, seed = self.entry.source, self.seed
        study = Study(source, self.settings, seed, workers, self.context.progress)
        source = study.calibratable(self.simulator) if self.simulator else source
        given = self._experience(ledger), self._same_shape, self.same_sensors, seed
        placement = workers.submit(place, source, *given).result()
        if self.simulator and source.family and not placement.calibration.mapped:
            steps, first = placement.steps, placement.calibration
            closer = study.closer(source.family, self.simulator, first, steps.actions)
            source = replace(source, family=closer)
            placement = workers.submit(Placement.of, source, steps, seed, False).result()
        calibration = placement.calibration
        result = {
            "family": source.name,
            "target": self.target.name,
            "parameters": calibration.parameters(),
            "misfit": calibration.fit.misfit,
            "explained": calibration.explained,
            "target_steps": ledger.spent,
            "data_steps": ledger.history.rows - ledger.spent,
            "source_steps": study.spent,
            "warnings": calibration.warnings(),
        }
        if self.out:
            write_calibration(self.out, result, _trajectories(placement, source, seed))
        return result


def _trajectories(placement: Placement, source: Source, seed: int) -> pd.DataFrame:
    columns = placement.trajectories(source, seed)
    steps, sensors = np.indices(columns["real"].shape).reshape(2, -1)
    labels = {"step": steps, "sensor": sensors, "name": np.array(source.sensor_names)[sensors]}
    return pd.DataFrame(labels | {key: values.ravel() for key, values in columns.items()})
