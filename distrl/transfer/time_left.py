"""How long a run still needs. Its steps come in bursts, so their pace alone would mislead."""

import math
import time
from collections.abc import Callable, Sequence
from statistics import fmean

from distrl.core.progress import announce
from distrl.core.workers import Progress
from distrl.transfer.ledger import Ledger
from distrl.transfer.schedule import Stage

_LATEST_EPISODES = 3


class TimeLeft:
    """Prices the learning and the steps that are ahead apart, each by what it has cost so far.

    It only reads counts, since whatever the ledger infers is cached and so could change the run.
    """

    def __init__(
        self, ledger: Ledger, progress: Progress, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._ledger, self._progress, self._clock = ledger, progress, clock
        self._earlier_steps, self._training_times = ledger.spent, list[float]()
        self._mark: float | None = None

    def probing(self) -> None:
        announce(self._progress, self._ledger.label, "probing")

    def learning(self, planned: Sequence[Stage]) -> None:
        if self._mark is None:
            self._mark = self._off_the_plant()
        self._announce("learning", max(1, self._trainings_ahead(planned)))

    def playing(self, planned: Sequence[Stage]) -> None:
        if self._mark is not None:
            self._training_times.append((now := self._off_the_plant()) - self._mark)
            self._mark = now
        self._announce("playing", self._trainings_ahead(planned) - 1)

    def _off_the_plant(self) -> float:
        return self._clock() - self._ledger.plant_seconds

    def _trainings_ahead(self, planned: Sequence[Stage]) -> int:
        """A stage that an episode passes over is skipped, and a large task learns at the end."""
        ledger = self._ledger
        latest = [e.steps for e in ledger.history.episodes[-_LATEST_EPISODES:]]
        episodes = math.ceil((ledger.budget - ledger.spent) / fmean(latest or [1]))
        ends = {stage.until for stage in planned if stage.until > ledger.spent}
        return min(len(ends), episodes) + ledger.large

    def _announce(self, stage: str, saved_learners: int) -> None:
        ledger, left = self._ledger, None
        # The first learning also ranks the sources and loads torch.
        if typical := self._training_times[1:] or self._training_times:
            per_step = ledger.plant_seconds / max(1, ledger.spent - self._earlier_steps)
            left = saved_learners * fmean(typical) + (ledger.budget - ledger.spent) * per_step
        announce(self._progress, ledger.label, stage, left)
