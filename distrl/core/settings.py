"""What a user may set about the methods. Hardware is kept out, so that a run can be repeated."""

from dataclasses import dataclass, field, fields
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
    "features": (2, 2048),
}
_RANGE_OTHERWISE = (1, 10**6)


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
    practices: int = 2
    learner_updates: int = 2400
    tuning_generations: int = 8
    transferred_samples: int = 2500
    dbn_updates: int = 1000
    rbm_updates: int = 500
    rbm_hidden: int = 32
    rbm_factors: int = 48
    family_members: int = 400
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
        for name in (setting.name for setting in fields(self) if setting.type is int):
            require_whole(name, getattr(self, name), *_RANGES.get(name, _RANGE_OTHERWISE))
        # NumPy's numbers, as from a sweep, could not be stored.
        for setting in fields(self):
            if setting.type is int or setting.type is float:
                object.__setattr__(self, setting.name, setting.type(getattr(self, setting.name)))


def require_whole(name: str, value: object, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}.")
