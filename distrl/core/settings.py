"""What a user may set about the methods. Hardware is kept out, so that a run can be repeated."""

from dataclasses import dataclass, fields
from numbers import Integral

from distrl.core.errors import InputError

_LARGEST = {"source_steps": 10**7, "source_samples": 10**6, "rbm_hidden": 4096, "rbm_factors": 4096}
_LARGEST_OTHERWISE = 10**6
_SMALLEST = {"source_steps": 1000, "source_samples": 500, "transferred_samples": 100}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The methods' settings; `docs/reference.md` explains each."""

    discount: float = 0.99
    source_steps: int = 500_000
    source_samples: int = 8000
    sources_tried: int = 3
    rounds: int = 4
    learner_updates: int = 2400
    tuning_generations: int = 8
    transferred_samples: int = 2500
    dbn_updates: int = 1000
    rbm_updates: int = 500
    rbm_hidden: int = 32
    rbm_factors: int = 48

    def __post_init__(self) -> None:
        if not (isinstance(self.discount, float) and 0 < self.discount < 1):
            raise InputError(f"discount must lie between 0 and 1, not {self.discount!r}.")
        for name in (field.name for field in fields(self) if field.type is int):
            low, high = _SMALLEST.get(name, 1), _LARGEST.get(name, _LARGEST_OTHERWISE)
            require_whole(name, getattr(self, name), low, high)


def require_whole(name: str, value: object, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}.")
