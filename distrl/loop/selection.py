"""A run's ranking, and the sources that it tries."""

from collections.abc import Sequence

from distrl.alignment.probe import Coordinates, Probe
from distrl.alignment.source import Source
from distrl.alignment.unchanged import may_be_the_same
from distrl.core.samples import Experience
from distrl.core.seeds import generator
from distrl.core.workers import Progress, Workers
from distrl.loop.ledger import Ledger
from distrl.loop.methods import Methods
from distrl.loop.tried_sources import TriedSource, sources_to_try
from distrl.ranking.ranker import rank
from distrl.ranking.scores import Ranking, Shortlist


class Selection:
    """Ranks sources and holds those being tried. With `--no-transfer` there is no shortlist."""

    def __init__(
        self,
        ledger: Ledger,
        shortlist: Shortlist | None,
        methods: Methods,
        workers: Workers,
        progress: Progress,
    ) -> None:
        self._ledger, self._shortlist, self._methods = ledger, shortlist, methods
        self._workers, self._progress = workers, progress
        self.ranking: Ranking | None = None
        self.tried: dict[str, TriedSource] = {}

    @property
    def due(self) -> bool:
        """Whether to rank: at first, and again once a reward that was constant in the probe has
        varied, since goals can then be judged."""
        if not self.ranking:
            return self._shortlist is not None
        return self._ledger.goal.reward_varies and not self.ranking.probe.goal.reward_varies

    @property
    def coordinates(self) -> Coordinates | None:
        return self.ranking.probe.coordinates if self.ranking else None

    def guide(self) -> Source | None:
        """The source whose policy takes the first steps: with known sensors, the only one that has
        the target's very controls. Nothing is known yet of which of several would suit it."""
        if not (self._shortlist and self._methods.same_sensors and self._ledger.may_act_at_random):
            return None
        able = [
            held
            for held in self._shortlist(None)
            if held.source.action_set.controls == self._ledger.action_set.controls
            and len(held.source.sensor_names) == self._ledger.memory.sensors
            and held.source.solved is not False
        ]
        return able[0].source if len(able) == 1 and able[0].source.family else None

    def has_twin(self) -> bool:
        """Whether some source may have the target's own sensors, by the steps so far."""
        if self._shortlist is None or self._methods.same_sensors:
            return self._methods.same_sensors
        experience, rng = self._ledger.experience, generator(self._ledger.seed, "first look")
        probe = self._workers.submit(Probe.of_target, experience, None, rng).result()
        return any(may_be_the_same(held.source, probe) for held in self._shortlist(probe))

    def rank(self, experience: Experience) -> None:
        methods = self._methods
        assert self._shortlist
        self.ranking = rank(
            self._shortlist,
            experience,
            self.coordinates or self._probe_coordinates(),
            methods.measure,
            self._ledger.seed,
            self._workers,
            self._progress,
            methods.same_sensors,
        )
        self.tried = {}
        self.update(
            sources_to_try(self.ranking, methods.settings.sources_tried, methods.same_sensors)
        )

    def update(self, sources: Sequence[TriedSource]) -> None:
        self.tried |= {tried.name: tried for tried in sources}

    def forget(self) -> None:
        self.ranking, self.tried = None, {}

    def _probe_coordinates(self) -> Coordinates | None:
        """Coordinates fitted to the probe alone, or None if the history holds no other steps."""
        ledger = self._ledger
        if len(steps := ledger.history.probe_steps) == ledger.history.rows:
            return None
        rng = generator(ledger.seed, "coordinates")
        steps = ledger.clocks.without(steps)
        return self._workers.submit(Coordinates.of, steps, ledger.action_set, rng).result()
