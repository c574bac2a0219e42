"""The whole loop for one target and one seed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distrl.core.goals import reward_varies
from distrl.core.samples import Experience
from distrl.core.seeds import generator
from distrl.core.workers import Progress, Workers
from distrl.envs.checked import CheckedEnv
from distrl.loop.entrants import Lead, Methods, Round
from distrl.loop.ledger import Episode, Ledger
from distrl.loop.race import Race
from distrl.loop.select import Candidate, Ranking, rank
from distrl.loop.standings import Contestant
from distrl.models.denoising import denoised
from distrl.policies.exploration import Explorer
from distrl.policies.network import QNetwork

MIN_BUDGET, MAX_BUDGET = 100, 1_000_000
_LONGEST_PROBE = 500
_SURVIVORS = 2
_OPPOSED_GOALS = 0.6


@dataclass(frozen=True)
class Outcome:
    """What a run found.

    Attributes:
        sources: the share that each source has in the result; empty if it owes nothing to one.
        checkpoints: the policy that would have been returned after each number of steps.
    """

    winner: Contestant
    sources: dict[str, float]
    contestants: list[Contestant]
    ranking: Ranking | None
    episodes: list[Episode]
    experience: Experience
    target_steps: int
    random_return: float
    checkpoints: list[tuple[int, QNetwork]]


def probe_steps(budget: int) -> int:
    return min(_LONGEST_PROBE, max(budget // 5, min(200, budget // 2)))


def take_probe(ledger: Ledger, steps: int, seed: int) -> None:
    ledger.probe(Explorer(len(ledger.action_set), generator(seed, "probe")), steps)


def transfer(
    env: CheckedEnv,
    candidates: Sequence[Candidate],
    budget: int,
    methods: Methods,
    seed: int,
    workers: Workers,
    progress: Progress,
) -> Outcome:
    """Without candidates this is the same loop with only the plain learner: `--no-transfer`."""
    label = f"Target steps on {env.name}" + ("" if candidates else ", no transfer")
    ledger = Ledger(
        env, budget, generator(seed, "resets"), lambda spent: progress(label, spent, budget)
    )
    take_probe(ledger, probe_steps(budget), seed)
    race = Race(ledger, generator(seed, "race"))
    ranking, leads, checkpoints = None, list[Lead](), list[tuple[int, QNetwork]]()
    for number, until in enumerate(_round_ends(ledger.spent, budget, methods.settings.rounds)):
        if ledger.spent >= until or race.settled():
            continue
        if not race.perfect():
            experience = workers.submit(
                denoised, ledger.experience, generator(seed, "noise", number)
            ).result()
            fresh = bool(candidates) and _needs_ranking(ranking, experience)
            if fresh:
                known = ranking.coordinates if ranking else None
                ranking = rank(
                    candidates, experience, known, methods.measure, seed, workers, progress
                )
                leads = _leads(ranking, candidates, methods.settings.sources_tried)
            elif leads:
                leads = _survivors(leads, race)
            # Samples wait until the mapped policies have shown which sources deserve them.
            entrants, model = Round(number, experience, methods, seed, workers).entrants(
                leads, ranking.coordinates if ranking else None, fresh, not fresh or until == budget
            )
            race.admit(entrants, model)
            trials = _trials(leads, entrants) if fresh else []
            if not checkpoints:
                checkpoints.append((ledger.spent, (trials or [race.leader()])[0].policy))
            race.try_each(trials)
        race.run(until)
        checkpoints.append((ledger.spent, race.leader().policy))
    progress(label, budget, budget)
    winner = race.leader()
    guides = {name: share / sum(race.guides.values()) for name, share in race.guides.items()}
    return Outcome(
        winner=winner,
        sources=winner.sources or guides,
        contestants=race.everyone,
        ranking=ranking,
        episodes=ledger.episodes,
        experience=ledger.experience,
        target_steps=ledger.spent,
        random_return=race.random_return,
        checkpoints=checkpoints,
    )


def _round_ends(probe: int, budget: int, rounds: int) -> list[int]:
    """Early rounds are short, since a few more steps then change the model most."""
    shares = np.linspace(0, 1, rounds + 1)[1:] ** 1.4
    return [probe + round(share * (budget - probe)) for share in shares]


def _needs_ranking(ranking: Ranking | None, experience: Experience) -> bool:
    """Rank again once a reward that was constant in the probe varies: goals can then be judged."""
    return ranking is None or (
        not ranking.probe.goal.reward_varies
        and reward_varies(experience.steps, experience.action_set)
    )


def _leads(ranking: Ranking, candidates: Sequence[Candidate], count: int) -> list[Lead]:
    by_name = {candidate.source.name: candidate for candidate in candidates}
    usable = [m for m in ranking.matches if m.solved and m.goal_gap < _OPPOSED_GOALS]
    return [Lead(by_name[match.source], match.maps) for match in usable[:count]]


def _trials(leads: list[Lead], entrants: list[Contestant]) -> list[Contestant]:
    """Mapped policies that get a real episode, since a model of random steps cannot foresee what
    a good policy finds: the first source's most promising and its best map, then the other
    maps that leave the model's reach."""
    mapped = [
        [c for c in entrants if c.kind == "mapped" and lead.name in c.sources] for lead in leads
    ]
    if not mapped:
        return []
    first = [max(mapped[0], key=lambda contestant: contestant.predicted_return), mapped[0][0]]
    rest = [contestant for own in mapped for contestant in own if contestant.uncharted]
    return list({contestant.name: contestant for contestant in first + rest}.values())


def _survivors(leads: list[Lead], race: Race) -> list[Lead]:
    by_name = {lead.name: lead for lead in leads}
    return [by_name[name] for name in race.promising_sources() if name in by_name][:_SURVIVORS]
