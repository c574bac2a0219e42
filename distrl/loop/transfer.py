"""The whole loop for one target and one seed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from distrl.alignment.phi import Phi
from distrl.alignment.probe import Coordinates
from distrl.core.privileges import FiniteModel
from distrl.core.samples import Experience
from distrl.core.seeds import generator
from distrl.core.workers import Progress, Workers, silent
from distrl.envs.checked import CheckedEnv
from distrl.loop.entrants import Lead, Methods, Round
from distrl.loop.ledger import Ledger
from distrl.loop.race import Race
from distrl.loop.select import Match, Ranking, Shortlist, rank
from distrl.loop.standings import Contestant
from distrl.loop.translation import Translation
from distrl.models.denoising import denoised
from distrl.policies.network import QNetwork

MIN_BUDGET, MAX_BUDGET = 100, 1_000_000
# A probe takes a share of the budget, up to so many steps: whichever of these gives the most.
_PROBES = {1 / 2: 200, 1 / 5: 500, 1 / 10: 2000}
_SURVIVORS = 2
_OPPOSED_GOALS = 0.6
# A budget of this many full-length episodes can spare one for every map.
_AMPLE_EPISODES = 20


@dataclass(frozen=True)
class Privileges:
    """What the chosen methods may have of the target, beyond its steps. By default, nothing."""

    sensor_names: tuple[str, ...] = ()
    table: FiniteModel | None = None
    simulator: Callable[[], CheckedEnv] | None = None


def probe_steps(budget: int) -> int:
    return max(min(round(share * budget), most) for share, most in _PROBES.items())


def cleaned_experience(ledger: Ledger, privileges: Privileges, workers: Workers) -> Experience:
    """The steps so far without sensor noise, and with what the methods were granted."""
    granted = replace(
        ledger.experience, sensor_names=privileges.sensor_names, table=privileges.table
    )
    rng = generator(ledger.seed, "noise", ledger.history.rows)
    return workers.submit(denoised, granted, rng).result()


@dataclass
class Loop:
    """Without a shortlist it has only the plain learner, which is `--no-transfer`.

    Attributes:
        veteran: the leader of an earlier try at this run.
        checkpoints: the policy that would have been returned after each number of steps.
        translations: the latest samples from each source.
    """

    ledger: Ledger
    shortlist: Shortlist | None
    methods: Methods
    workers: Workers
    privileges: Privileges = field(default_factory=Privileges)
    progress: Progress = silent
    veteran: Contestant | None = None
    checkpoints: dict[int, QNetwork] = field(default_factory=dict)
    simulator_calls: int = 0
    ranking: Ranking | None = None
    translations: dict[str, Translation] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.race = Race(self.ledger, self.workers)
        self.leads: list[Lead] = []

    @property
    def sources(self) -> dict[str, float]:
        """The share that each source has in the leader; empty if it owes nothing to one."""
        guides = self.race.guides
        shares = {name: share / sum(guides.values()) for name, share in guides.items()}
        return self.race.leader().sources or shares

    def run(self) -> "Loop":
        for _ in self.stages():
            pass
        return self

    def stages(self) -> Iterator[None]:
        """Run the loop, pausing whenever there may be a new leader to store."""
        ledger, race = self.ledger, self.race
        ledger.probe(probe_steps(ledger.budget))
        for until in self._round_ends():
            last = until == ledger.budget
            if race.settled() or (ledger.spent >= until and (race.contestants or not last)):
                continue
            if not race.perfect():
                trials = self._new_round()
                if not self.checkpoints:
                    self.checkpoints[ledger.spent] = (trials or [race.leader()])[0].policy
                yield
                race.try_each(trials)
            race.run(until)
            self.checkpoints[ledger.spent] = race.leader().policy
            if not last:
                yield
        ledger.close()

    def _round_ends(self) -> list[int]:
        """Early rounds are short, since a few more steps then change the model most."""
        ledger = self.ledger
        probed = sum(episode.steps for episode in ledger.history.probes if not episode.brought)
        shares = np.linspace(0, 1, self.methods.settings.rounds + 1)[1:] ** 1.4
        return [probed + round(share * (ledger.budget - probed)) for share in shares]

    def _new_round(self) -> list[Contestant]:
        """Admit new contestants, and return those that are owed a real episode."""
        ledger, workers = self.ledger, self.workers
        experience = cleaned_experience(ledger, self.privileges, workers)
        # Rank again once a reward that was constant in the probe varies: goals can then be judged.
        fresh = self.shortlist is not None and (
            self.ranking is None
            or (ledger.goal.reward_varies and not self.ranking.probe.goal.reward_varies)
        )
        if self.shortlist and fresh:
            self.ranking = rank(
                self.shortlist,
                experience,
                self._coordinates(),
                self.methods.measure,
                ledger.seed,
                workers,
                self.progress,
            )
            self.race.kin = {match.source for match in self.ranking.matches if match.close}
            self.leads = _leads(self.ranking, self.methods.settings.sources_tried)
        elif self.leads:
            by_name = {lead.name: lead for lead in self.leads}
            names = [name for name in self.race.promising_sources() if name in by_name]
            self.leads = [by_name[name] for name in names[:_SURVIVORS]]
        this_round = Round(
            ledger.history.rows,
            workers.share(experience),
            self.ranking.probe.coordinates if self.ranking else None,
            self.privileges.simulator,
            self.methods,
            ledger.seed,
            workers,
        )
        entrants, model = this_round.entrants(self.leads, fresh)
        self.translations |= this_round.translations
        self.simulator_calls += this_round.simulator_calls
        veteran, self.veteran = self.veteran, None
        names = [entrant.name for entrant in entrants]
        self.race.admit(
            entrants + ([veteran] if veteran and veteran.name not in names else []), model
        )
        ample = ledger.budget >= _AMPLE_EPISODES * ledger.horizon
        return _trials(self.leads, entrants, ample) if fresh else []

    def _coordinates(self) -> Coordinates | None:
        """Those of the probe alone, where other steps have joined it."""
        history = self.ledger.history
        if self.ranking:
            return self.ranking.probe.coordinates
        if len(steps := history.probe_steps) == history.rows:
            return None
        rng = generator(self.ledger.seed, "coordinates")
        return self.workers.submit(Coordinates.of, steps, self.ledger.action_set, rng).result()


def _leads(ranking: Ranking, count: int) -> list[Lead]:
    """The first `count` usable sources, and the first that can be tried unchanged.

    A source that never learned is tried only for want of another: its samples may still help.
    """
    usable = [
        match
        for match in ranking.matches
        if match.carried or (match.comparable and match.goal_gap < _OPPOSED_GOALS)
    ]
    solved = [match for match in usable if match.solved is not False]
    twin = next((match for match in solved if match.unchanged), None)
    return [
        Lead(ranking.candidates[match.source], _maps(match, match is twin), match.carried)
        for place, match in enumerate(solved or usable[:1])
        if place < count or match is twin
    ]


def _maps(match: Match, with_unchanged: bool) -> list[Phi]:
    """The unchanged map takes the place of the same one, if the search found it."""
    if not (with_unchanged and (unchanged := match.unchanged)):
        return match.maps
    maps = [unchanged if phi.acts_as(unchanged) else phi for phi in match.maps]
    return maps if any(phi.unchanged for phi in maps) else [*maps, unchanged]


def _trials(leads: list[Lead], entrants: list[Contestant], ample: bool) -> list[Contestant]:
    """Mapped policies that get a real episode, since a model of random steps cannot foresee what
    a good policy finds: an unchanged one, the first source's most promising and its best map, then
    the other maps that leave the model's reach, and with an `ample` budget all the rest."""
    mapped = [
        [c for c in entrants if c.kind == "mapped" and lead.name in c.sources] for lead in leads
    ]
    if not mapped:
        return []
    first = [max(mapped[0], key=lambda contestant: contestant.predicted_return), mapped[0][0]]
    everyone = [contestant for own in mapped for contestant in own]
    unchanged = [c for c in everyone if c.phi and c.phi.unchanged][:1]
    rest = [contestant for contestant in everyone if contestant.uncharted]
    trials = unchanged + first + rest + (everyone if ample else [])
    return list({contestant.name: contestant for contestant in trials}.values())
