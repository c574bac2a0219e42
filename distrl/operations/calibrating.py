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
from distrl.core.affine import Affine
from distrl.core.episodes import History
from distrl.core.errors import InputError
from distrl.core.samples import Experience
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.core.workers import Workers
from distrl.envs.spaces import Spaces
from distrl.envs.task import Recipe
from distrl.logs.log import Log
from distrl.logs.matching import with_sensors
from distrl.logs.names import certain_order, order_by_name, require_controls_in_order
from distrl.logs.steps import same_step
from distrl.operations.context import Context, each_apart, raise_failures
from distrl.operations.data import brought_steps, named, resampled
from distrl.operations.families import can_simulate
from distrl.operations.inspection import Inspected
from distrl.operations.journalling import journalled_ledger, scratch_folder
from distrl.operations.resolve import stored_recipe
from distrl.ranking.placing import Placement, place
from distrl.sources.study import Study
from distrl.sources.survey import RANDOM_SHARE, straying
from distrl.store.calibrations import write_calibration
from distrl.store.entries import Entry
from distrl.store.manifests import RequestManifest
from distrl.store.shelf import Shelf
from distrl.store.tasks import outline
from distrl.transfer.episodes import EpisodeRequest, Episodes, as_controller
from distrl.transfer.ledger import Ledger
from distrl.transfer.recorded_steps import FEWEST_ROWS

_FIRST_FORMAT_WITH_STEPS = 3


def simulator_for(
    entry: Entry, simulate: bool, shelf: Shelf, kwargs: dict[str, Any]
) -> Recipe | None:
    """The entry's simulator if it may be run. An entry with nothing to calibrate is refused."""
    manifest, name = entry.manifest, entry.source.name
    if not (entry.source.ranges or (simulate and can_simulate(manifest))):
        hint = " Or use --simulate to fit its actuators' gains and lag." * can_simulate(manifest)
        raise InputError(
            f"'{name}' has no parameters to calibrate. Give their ranges with "
            f"`distrl add {name} --vary NAME=LOW:HIGH --replace`.{hint}"
        )
    secrets = {key: value for key, value in kwargs.items() if key in manifest.task.secrets}
    home = shelf.path / name
    return stored_recipe(name, manifest.task, home, secrets, shelf) if simulate else None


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
    def _source_names(self) -> list[str]:
        task = self.entry.manifest.task
        return task.sensor_names

    @property
    def _order(self) -> list[int]:
        """The target's sensors, with each that has a name of the source's in that one's place."""
        theirs, name = self._source_names, self.entry.source.name
        ours, owners = self.target.outline.sensor_names, (f"'{self.target.name}'", f"'{name}'")
        if len(ours) != len(theirs):
            return list(range(len(ours)))
        order = order_by_name(ours, theirs, owners)[0]
        # --same-sensors vouches for an order that the names do not contradict. Otherwise the fit
        # shows whether the sensors without a partner are in their places.
        moved = order != sorted(order)
        return certain_order(ours, theirs, owners) if self.same_sensors and moved else order

    def _at_the_familys_step(self) -> Inspected:
        """A step of another length would pass for other parameters."""
        target, manifest, name = self.target, self.entry.manifest, self.entry.source.name
        ours, theirs = target.described.step_seconds, manifest.task.step_seconds
        if isinstance(log := target.task, Log) and ours:
            if manifest.format_version < _FIRST_FORMAT_WITH_STEPS:
                raise InputError(
                    f"A step of {log.file} lasts {ours:.4g} s, and '{name}' was added before "
                    f"entries recorded their step. Record it with `distrl add {name} --replace`."
                )
            spaces = Spaces.from_description(manifest.task.spaces)
            log = resampled(log, theirs, name, spaces, rewarded=False)
            return Inspected.of(log, self.settings)
        if not ours:
            # It is taken to have the family's step, and so must the logs that come with it.
            described = target.described.model_copy(update={"step_seconds": theirs})
            return replace(target, described=described)
        fitted = {"dt", "time_step"} & self.entry.source.ranges.bounds.keys()
        if theirs and not fitted and not same_step(ours, theirs, to_learn=False):
            raise InputError(
                f"A step of '{target.name}' lasts {ours:.4g} s, and one of '{name}' lasts "
                f"{theirs:.4g} s. Give both the same step."
            )
        return target

    def run(self, data: Sequence[str | os.PathLike[str]]) -> dict[str, Any]:
        return replace(self, target=self._at_the_familys_step())._run(data)

    def _run(self, data: Sequence[str | os.PathLike[str]]) -> dict[str, Any]:
        target, source, order = self.target, self.entry.source, self._order
        if self.same_sensors and not self._same_shape:
            raise InputError(
                f"--same-sensors needs a target with the {len(source.sensor_names)} sensors and "
                f"the actions of '{source.name}', and those of '{target.name}' differ."
            )
        controls = target.described.control_names, self.entry.manifest.task.control_names
        require_controls_in_order(*controls, (f"'{target.name}'", f"'{source.name}'"))
        like = named(target, self._source_names) if self._same_shape else target
        brought, rewarded = brought_steps(like, data, rewarded=False)
        with self.context.workers() as workers:
            work = target.hosted(partial(self._probe_and_fit, brought, rewarded, order, workers))
            patience = self.settings.step_timeout
            results, errors = each_apart([(target.name, work)], target.live, lambda: 1, patience)
        raise_failures(errors, [], "")
        if self.out:
            from distrl.report.pages import write_report

            write_report(self.out)
        return results[0]

    def _probe_and_fit(
        self, brought: History, rewarded: bool, order: list[int], workers: Workers
    ) -> dict[str, Any]:
        target, budget = self.target, max(0, self.probe - brought.rows)
        options = {"command": "calibrate", "budget": budget, "seed": self.seed}
        # A log without rewards has zeros for them, which --data must not pass on as real.
        options["rewarded"] = rewarded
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
            ledger.follow(self._episodes(ledger, order))
            return self._fit(ledger, order, workers)

    def _episodes(self, ledger: Ledger, order: list[int]) -> Episodes[None]:
        """Random steps, and then the source's policy if the sensors can be trusted as they are."""
        source, rng = self.entry.source, generator(self.seed, "calibration probe")
        yield from ledger.probe(max(FEWEST_ROWS, round(RANDOM_SHARE * self.probe)))
        ledger.rest()
        if ledger.remaining and ledger.may_act_at_random and self._same_shape:
            seen = Probe.of_target(_experience(ledger, order), None, rng)
            if self.same_sensors or may_be_the_same(source, seen):
                transform = Affine.linear(np.eye(len(order))[:, order])
                policy = straying(source.policy.behind(transform), ledger.action_set, rng)
                while ledger.remaining:
                    yield EpisodeRequest(as_controller(policy), "explore", source.name)
        yield from ledger.probe(self.probe)

    def _fit(self, ledger: Ledger, order: list[int], workers: Workers) -> dict[str, Any]:
        source, seed = self.entry.source, self.seed
        study = Study(source, self.settings, seed, workers, self.context.progress)
        source = study.calibratable(self.simulator) if self.simulator else source
        given = _experience(ledger, order), self._same_shape, self.same_sensors, seed
        placement = workers.submit(place, source, *given).result()
        if self.simulator and not placement.calibration.mapped:
            steps, first = placement.steps, placement.calibration
            closer = study.closer(source.trained, self.simulator, first, steps.actions)
            source = replace(source, family=closer)
            placement = workers.submit(Placement.of, source, steps, seed, False).result()
        calibration = placement.calibration
        result = {
            "family": source.name,
            "target": self.target.name,
            "parameters": calibration.parameters(),
            "misfit": calibration.fit.systematic_error,
            "explained": calibration.explained,
            "target_steps": ledger.spent,
            "data_steps": ledger.history.rows - ledger.spent,
            "failures": len(ledger.failures),
            "source_steps": study.spent,
            "warnings": calibration.warnings(),
        }
        if self.out:
            write_calibration(self.out, result, _trajectories(placement, source, seed))
        return result


def _experience(ledger: Ledger, order: list[int]) -> Experience:
    return replace(ledger.experience, steps=with_sensors(ledger.history.steps, order))


def _trajectories(placement: Placement, source: Source, seed: int) -> pd.DataFrame:
    columns = placement.trajectories(source, seed)
    steps, sensors = np.indices(columns["real"].shape).reshape(2, -1)
    labels = {"step": steps, "sensor": sensors, "name": np.array(source.sensor_names)[sensors]}
    return pd.DataFrame(labels | {key: values.ravel() for key, values in columns.items()})
