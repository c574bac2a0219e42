"""What each round of learning starts from: the steps so far, their memory, and models of them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from distrl.alignment.probe import Coordinates
from distrl.core.privileges import FiniteModel
from distrl.core.samples import Experience
from distrl.core.seeds import generator
from distrl.core.workers import Workers
from distrl.envs.checked import CheckedEnv
from distrl.learners import AUTO
from distrl.loop.entrants import Round
from distrl.loop.ledger import Ledger
from distrl.loop.methods import Methods
from distrl.loop.race import Judge
from distrl.models.denoising import denoised
from distrl.models.dynamics import relative_miss
from distrl.models.memory_length import FEW_LENGTHS, LENGTHS, memory_need
from distrl.models.past import Past
from distrl.models.smooth import SmoothModel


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


@dataclass
class Rounds:
    """Prepares each round, and holds what one round leaves to the next.

    Attributes:
        smooth_model: the latest `SmoothModel` of the plant, unless the memory has grown since.
        learned_rows: the number of steps that the last round learned from.
        lacked_memory: the memory length that the steps clearly need, if the run asked for none.
    """

    ledger: Ledger
    methods: Methods
    workers: Workers
    privileges: Privileges
    smooth_model: SmoothModel | None = None
    learned_rows: int = 0
    lacked_memory: int = 0

    def begin(self, coordinates: Coordinates | None, length: int = 0) -> Round:
        """A new round, with the run's own memory unless another `length` is given."""
        ledger, workers = self.ledger, self.workers
        memory = replace(ledger.memory.unadvised, length=length or ledger.memory.length)
        cleaned = cleaned_experience(ledger, self.privileges, workers)
        # With a memory, models and policies learn to filter the noise themselves.
        raw = replace(cleaned, steps=ledger.steps, sensor_noise=None)
        past, experience = Past(raw if memory.length else cleaned, memory), workers.share(cleaned)
        return Round(
            ledger.history.rows,
            experience,
            workers.share(past),
            workers.share(past.situations) if memory.length else experience,
            memory,
            coordinates,
            self.privileges.simulator,
            self.methods,
            ledger.seed,
            workers,
        )

    def size_memory(self) -> None:
        """With `--memory auto`, lengthen the memory to what the steps need.

        A run without a memory checks once whether it needs one, and sets `lacked_memory`.
        """
        ledger, wanted = self.ledger, self.methods.memory
        if wanted != AUTO and (wanted or self.learned_rows):
            return
        rng = generator(ledger.seed, "memory", ledger.history.rows)
        tried = LENGTHS if wanted else FEW_LENGTHS
        need = self.workers.submit(memory_need, ledger.experience, tried, rng).result()
        if need.length > ledger.memory.length:
            if wanted:
                ledger.remember(need.length)
                self.smooth_model = None
            elif need.plain:
                self.lacked_memory = need.length

    def smooth_miss(self) -> float:
        """The last smooth model's relative error on the steps taken since, or 0 without a model."""
        if not self.smooth_model:
            return 0.0
        past = Past(self.ledger.experience, self.ledger.memory.unadvised)
        new = past.for_plant.steps[self.learned_rows :]
        predicted = self.workers.submit(self.smooth_model.predicted_changes, new).result()
        return relative_miss(predicted, new.changes)

    def judges(self, this_round: Round, best: Judge, for_laws: bool) -> list[Judge]:
        """The `best` model, and then the same with the baseline's advice if there is any.

        If `for_laws` is set and the run lacks a memory that it needs, a model with that memory
        replaces `best`. A linear law that was fitted without it would oscillate on the target.
        """
        if self.lacked_memory and for_laws:
            this_round = self.begin(None, self.lacked_memory)
            model = this_round.of_situations(this_round.smooth_model().result())
            best = Judge(model, this_round.memory, {})
        if not self.ledger.memory.advised:
            return [best]
        advised = this_round.advised(best.model, self.ledger.advice)
        return [best, Judge(advised, replace(best.memory, advised=True), best.sources)]
