"""What a user may set about the methods. With the seed, these decide a result."""

from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Literal

from distrl.core.errors import InputError

_RANGES = {
    "source_steps": (1000, 10**7),
    "live_source_steps": (100, 10**6),
    "source_samples": (500, 10**6),
    "transferred_samples": (100, 10**6),
    "rounds": (1, 1000),
    "practices": (1, 100),
    "rbm_hidden": (1, 4096),
    "rbm_factors": (1, 4096),
    "family_members": (40, 2000),
    "population": (2, 64),
    "features": (2, 2048),
}
_RANGE_OTHERWISE = (1, 10**6)
# These follow the number of workers unless they are set, and the number that was used is recorded.
SIZES = ("population", "family_members")
# A round has about two jobs beside those of its population.
_POPULATIONS, OTHER_JOBS = (2, 8), 2
_FAMILIES, MEMBERS_PER_WORKER = (400, 1200), 50


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The methods' settings; `docs/reference.md` explains each."""

    discount: float = 0.99
    source_steps: int = 500_000
    live_source_steps: int = 20_000
    source_samples: int = 8000
    shortlist: int = 30
    sources_tried: int = 3
    rounds: int = 4
    practices: int = 2  # The released name for a round's spells of training on model rollouts.
    population: int | None = None
    learner_updates: int = 2400
    tuning_generations: int = 8
    transferred_samples: int = 2500
    dbn_updates: int = 1000
    rbm_updates: int = 500
    rbm_hidden: int = 32
    rbm_factors: int = 48
    family_members: int | None = None
    family_updates: int = 9000
    features: int = 64
    fqi_regressor: Literal["linear", "trees"] = "linear"
    shared_variables: dict[str, str] = field(default_factory=dict)
    known_pairs: dict[str, str] = field(default_factory=dict)
    ablation: Literal["none", "no-inference", "no-samples"] = "none"
    step_timeout: float = 60.0
    parallel_episodes: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.discount, float) and 0 < self.discount < 1):
            raise InputError(f"discount must lie between 0 and 1, not {self.discount!r}.")
        if not (isinstance(self.step_timeout, Real) and 0 < self.step_timeout < 1e9):
            raise InputError(f"step_timeout must be a positive number, not {self.step_timeout!r}.")
        if self.fqi_regressor not in ("linear", "trees"):
            raise InputError(f"fqi_regressor is linear or trees, not {self.fqi_regressor!r}.")
        if self.ablation not in ("none", "no-inference", "no-samples"):
            raise InputError(
                f"ablation is none, no-inference or no-samples, not {self.ablation!r}."
            )
        # NumPy's numbers, as from a sweep, could not be stored.
        for setting in fields(self):
            name, value = setting.name, getattr(self, setting.name)
            if setting.type is int or (name in SIZES and value is not None):
                require_whole(name, value, *_RANGES.get(name, _RANGE_OTHERWISE))
                object.__setattr__(self, name, int(value))
            elif setting.type is float:
                object.__setattr__(self, name, float(value))

    def learners(self, workers: int = 1) -> int:
        """The population's size. More workers first shorten a round, and then add learners."""
        return self.population or min(max(workers - OTHER_JOBS, _POPULATIONS[0]), _POPULATIONS[1])

    def members(self, workers: int = 1) -> int:
        """The family's size, which grows in the same way."""
        wanted = MEMBERS_PER_WORKER * workers
        return self.family_members or min(max(wanted, _FAMILIES[0]), _FAMILIES[1])

    def sized_for(self, workers: int) -> "Settings":
        return replace(
            self, population=self.learners(workers), family_members=self.members(workers)
        )


def require_whole(name: str, value: object, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}.")
