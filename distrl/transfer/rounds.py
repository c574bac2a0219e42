"""What each round of learning starts from."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from distrl.alignment.denoising import denoised
from distrl.core.memory import Memory
from distrl.core.privileges import FiniteModel
from distrl.core.samples import Experience
from distrl.core.seeds import generator
from distrl.core.workers import Workers
from distrl.envs.checked import CheckedEnv
from distrl.transfer.ledger import Ledger
from distrl.transfer.methods import Methods


@dataclass(frozen=True)
class Privileges:
    """What the chosen methods may have of the target, beyond its steps. By default, nothing."""

    sensor_names: tuple[str, ...] = ()
    table: FiniteModel | None = None
    simulator: Callable[[], CheckedEnv] | None = None
    known_pairs: dict[str, str] = field(default_factory=dict)


def cleaned_experience(ledger: Ledger, privileges: Privileges, workers: Workers) -> Experience:
    """The steps so far without sensor noise, and with what the methods were granted."""
    granted = replace(
        ledger.experience,
        sensor_names=privileges.sensor_names,
        table=privileges.table,
        known_pairs=privileges.known_pairs,
    )
    rng = generator(ledger.seed, "noise", ledger.history.rows)
    return workers.submit(denoised, granted, rng).result()


@dataclass(frozen=True)
class Round:
    """One round's data and methods.

    Attributes:
        steps: the number of real steps so far.
        experience: the workers' copy of those steps.
        memory: the layout of a stacked observation, without the baseline's action.
        simulator: builds the target, for a learner that needs one.
    """

    steps: int
    experience: Experience
    memory: Memory
    simulator: Callable[[], CheckedEnv] | None
    methods: Methods
    seed: int
    workers: Workers

    @classmethod
    def of(
        cls,
        ledger: Ledger,
        cleaned: Experience,
        privileges: Privileges,
        methods: Methods,
        workers: Workers,
    ) -> "Round":
        memory = ledger.memory.without_baseline
        # With a memory, the machine and the policies learn to filter the noise themselves.
        raw = replace(cleaned, steps=ledger.steps, sensor_noise=None)
        experience = workers.share(raw if memory.length else cleaned)
        return cls(
            ledger.history.rows,
            experience,
            memory,
            privileges.simulator,
            methods,
            ledger.seed,
            workers,
        )

    def rng(self, *identity: str) -> np.random.Generator:
        return generator(self.seed, "round", self.steps, *identity)
