"""What each candidate is expected to earn from the real starts, by rollouts on the workers."""

from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from distrl.core import hyperparameters as hyper
from distrl.core.arrays import Array
from distrl.core.memory import Memory
from distrl.core.seeds import generator
from distrl.core.workers import Workers
from distrl.dynamics.rollouts import Dynamics, Played, play_each
from distrl.dynamics.simulator import Simulator
from distrl.policies.actors import Actor
from distrl.transfer.ledger import Ledger
from distrl.transfer.standings import Candidate

_SIMULATED_EPISODES = 16
# Forecasts begin at so many of the latest real starts. A large task's model is far slower.
_STARTS, _LARGE_TASKS_STARTS = 96, 17
# Each step of a job has a fixed cost, which so many policies share.
_POLICIES_PER_JOB = 4


@dataclass(frozen=True)
class Judge:
    """The machine that forecasts the candidates' returns.

    `model` is its `simulator`, or a wrapper of that. `memory` lays out the model's observations,
    and `sources` holds each source's share in the machine. `error` is its prediction error on the
    steps that it had not yet seen. If it is `doubted`, the standings take all of its rollouts for
    uncertain ones.
    """

    simulator: Simulator
    model: Dynamics
    memory: Memory
    sources: dict[str, float]
    error: float
    doubted: bool = False


class Forecasts:
    """They come from the judge's machine."""

    def __init__(self, ledger: Ledger, workers: Workers, judge: Judge) -> None:
        self._ledger, self._workers, self._judge = ledger, workers, judge
        self._model = workers.share(judge.model)
        self._started: list[tuple[list[Candidate], Future[Played]]] = []

    def start(self, candidates: list[Candidate]) -> None:
        ledger, (_, starts) = self._ledger, self._starts()
        for first in range(0, len(candidates), _POLICIES_PER_JOB):
            some = candidates[first : first + _POLICIES_PER_JOB]
            policies = [candidate.policy.within(self._judge.memory) for candidate in some]
            rng = generator(ledger.seed, "predict", ledger.spent)
            job = self._workers.submit(_rollouts, self._model, policies, starts, rng)
            self._started.append((some, job))

    def finish(self) -> None:
        """Wait for those that have been started, and give each candidate its own."""
        started, self._started = self._started, []
        ledger, (first, _) = self._ledger, self._starts()
        candidates = [candidate for some, _ in started for candidate in some]
        parts = [job.result() for _, job in started]
        played = Played(*map(np.concatenate, zip(*parts, strict=True)))
        experience = ledger.experience
        outcomes = (
            played.charged(experience),
            played.uncertain,
            played.failed(experience),
            played.moves,
        )
        may_fall = ledger.large and not np.isnan(played.terminal_rewards).all()
        unseen = hyper.UNSEEN_FAILURES * self._judge.error * np.linspace(0, 1, ledger.horizon)
        for candidate, rewards, uncertain, failed, moves in zip(candidates, *outcomes, strict=True):
            candidate.forecast, candidate.first_forecast = rewards.mean(1), first
            if may_fall and not (candidate.untrained or candidate.kind == "baseline"):
                candidate.forecast -= (1 - np.exp(-unseen)) * candidate.forecast.clip(0)
            candidate.uncertain, candidate.moves = uncertain.mean(1), moves.mean()
            candidate.failing = failed.mean()

    def _starts(self) -> tuple[int, Array]:
        """The latest real starts, after the number of the first."""
        starts = self._ledger.starts(self._judge.memory)
        first = max(0, len(starts) - (_LARGE_TASKS_STARTS if self._ledger.large else _STARTS))
        return first, starts[first:]


def _rollouts(
    model: Dynamics, policies: list[Actor], starts: Array, rng: np.random.Generator
) -> Played:
    """Each policy's rollouts in the model, with the leading axes (policies, starts, repeats)."""
    repeats = 1 + _SIMULATED_EPISODES // len(starts)
    played = play_each(
        model, policies, model.scaling(starts).repeat(repeats, 0), model.horizon, rng
    )
    return Played(*(p.reshape(len(p), len(starts), repeats, *p.shape[2:]) for p in played))
