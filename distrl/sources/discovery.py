"""Find the parameters of a simulator, so that nobody has to declare its family."""

import inspect
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np

from distrl.core.actions import ActionSet
from distrl.core.arrays import Array
from distrl.core.errors import InputError, did_you_mean
from distrl.core.ranges import MAX_PARAMETERS, Ranges
from distrl.core.secrets import secret_keys
from distrl.core.seeds import generator
from distrl.core.settings import Settings
from distrl.envs.actuators import PREFIX, has_actuators, takes_a_gain
from distrl.envs.checked import CheckedEnv
from distrl.envs.fmu.env import FmuEnv
from distrl.envs.noise import SENSOR
from distrl.envs.parameters import ATTRIBUTE, MODEL, values_of
from distrl.envs.task import Recipe
from distrl.envs.watchdog import watched
from distrl.policies.exploration import Explorer
from distrl.sources.survey import BLOWN_UP

# A parameter ranges from its own value divided by this, to that value times this.
_WIDEST = 4.0
_ACTUATORS = {"gain": (0.5, 2.0), "lag": (0.0, 0.8), "delay": (0.0, 1.0)}
# The share of the members in which each of the actuators' parameters differs from the task's own.
_ACTUATOR_SHARE = 0.25
# Another length of step is another task, and not another member.
_STEP_LENGTHS = ("dt", "time_step", "timestep", "step_size", "sample_time")
_TRIAL_EPISODES, _TRIAL_STEPS, _MOST_TRIED = 3, 40, 200
# A MuJoCo parameter's code is a part that all of its kind share, and a heavy-tailed one of its own.
_SHARED_SPREAD, _OWN_SPREAD = 0.25, 0.15

_Ends = dict[str, tuple[float, float]]


@dataclass(frozen=True)
class Found:
    """A task's parameters, and the steps of the trials that found them.

    `off_centre` has the code of each one's own value, where a declared bound has cut its range.
    """

    ranges: Ranges
    steps: int = 0
    off_centre: dict[str, float] = field(default_factory=dict)

    @property
    def nominal(self) -> Array:
        """The code of the task's own values."""
        bounds = self.ranges.bounds.items()
        return np.array([self.off_centre.get(name, -1.0 * (low == 0)) for name, (low, _) in bounds])

    @property
    def in_a_model(self) -> bool:
        """Whether they can all be changed within an episode."""
        return any(name.startswith(MODEL) for name in self.ranges.bounds)

    def codes(self, count: int, rng: np.random.Generator, strength: float = 1.0) -> Array:
        """Of random members. Most lie near the task, since a target is likelier to."""
        names = list(self.ranges.bounds)
        codes = rng.uniform(-1, 1, (count, len(names)))
        if self.in_a_model:
            kinds = np.unique([name.split(".")[1] for name in names], return_inverse=True)[1]
            shared = rng.standard_normal((count, len(names)))[:, kinds]
            physics = _SHARED_SPREAD * shared + _OWN_SPREAD * rng.standard_t(4, codes.shape)
        else:
            physics = codes * min(1, 2 / np.sqrt(max(1, len(names) - len(_ACTUATORS))))
        physics *= strength * rng.uniform(0.3, 1.3, (count, 1))
        own = np.array([self.off_centre.get(name, 0) for name in names])
        physics = own + physics * (1 - np.sign(physics) * own)
        actuators = np.where(
            rng.random(codes.shape) < strength * _ACTUATOR_SHARE, codes, self.nominal
        )
        return np.where([n.startswith(PREFIX) for n in names], actuators, physics).clip(-1, 1)


def find_parameters(recipe: Recipe, fixed: Collection[str], settings: Settings) -> Found:
    """A worker's job: the parameters that change the task's steps, less those that are `fixed`."""

    def work() -> Found:
        (values, actuators), trials = _candidates(recipe, fixed), _Trials()
        ends = {name: _around(value) for name, value in values.items()}
        cut = _within_declared_bounds(recipe, ends)
        ends = {name: (low, high) for name, (low, high) in (ends | cut).items() if low < high}
        if not any(name.startswith(MODEL) for name in values):
            ends = _effective(recipe, ends, trials)
        codes = {name: _code(values[name], *ends[name]) for name in ends if name in cut}
        return Found(Ranges(ends | actuators), trials.steps, codes)

    return watched(work, settings.step_timeout)


def check_fixed(recipe: Recipe, fixed: Collection[str], settings: Settings) -> None:
    """A worker's job: refuse a name that the task lacks. It varies nothing, and takes no step."""
    values, actuators = watched(lambda: _values(recipe), settings.step_timeout)
    known = [*values, *actuators]
    for name in set(fixed).difference(known):
        hint = did_you_mean(name, known) or f" Its parameters are: {', '.join(known)}."
        raise InputError(f"--fix names '{name}', which '{recipe.name}' does not have.{hint}")


def _values(recipe: Recipe) -> tuple[dict[str, float], dict[str, tuple[float, float]]]:
    """Everything that could be a parameter, and the actuators' ranges."""
    with recipe.build() as env:
        values, space = values_of(env.env), env.env.action_space
        action_set = env.spaces.action_set
    if recipe.fmu:
        values = {name: value for name, (value, *_) in _of_the_fmu(recipe).items()}
    elif not any(name.startswith(MODEL) for name in values):
        values = _arguments(recipe) | values
    actuators = {
        name: ends
        for name, ends in actuator_ranges(action_set).items()
        if has_actuators(space) and name not in recipe.kwargs
    }
    return values, actuators


def actuator_ranges(action_set: ActionSet) -> dict[str, tuple[float, float]]:
    scaled = takes_a_gain(action_set).all()
    return {PREFIX + name: ends for name, ends in _ACTUATORS.items() if name != "gain" or scaled}


def _candidates(
    recipe: Recipe, fixed: Collection[str]
) -> tuple[dict[str, float], dict[str, tuple[float, float]]]:
    """Those of `_values` that may be varied."""
    values, actuators = _values(recipe)
    secret = secret_keys({_bare(name): value for name, value in values.items()} | recipe.kwargs)
    held = {*map(_bare, fixed), *secret, *_STEP_LENGTHS}
    # An attribute may keep an argument under another name, so holding either holds both.
    twins = {
        (not name.startswith(ATTRIBUTE), float(value))
        for name, value in (values | recipe.kwargs).items()
        if name in {*fixed, *secret} and isinstance(value, Real) and not name.startswith(MODEL)
    }
    return (
        {
            name: value
            for name, value in values.items()
            if value and np.isfinite(value) and _bare(name) not in held
            if (name.startswith(ATTRIBUTE), value) not in twins
        },
        {name: ends for name, ends in actuators.items() if name not in fixed},
    )


def _bare(name: str) -> str:
    return name.removeprefix(ATTRIBUTE)


def _around(value: float) -> tuple[float, float]:
    """A range whose middle code is the value. Negative ranges are scaled linearly."""
    if value > 0:
        return value / _WIDEST, value * _WIDEST
    return value * (2 - 1 / _WIDEST), value / _WIDEST


def _code(value: float, low: float, high: float) -> float:
    scale = np.log if low > 0 else np.positive
    return float(np.interp(scale(value), scale([low, high]), [-1, 1]))


def _of_the_fmu(recipe: Recipe) -> dict[str, tuple[float, float, float]]:
    with recipe.build() as env:
        inner = env.env.unwrapped
        assert isinstance(inner, FmuEnv)
        return inner.wiring.parameters()


def _within_declared_bounds(recipe: Recipe, ends: _Ends) -> _Ends:
    """Those of the ranges that an FMU's bounds cut, as they are cut."""
    limits = _of_the_fmu(recipe) if recipe.fmu else {}
    cut = {
        name: (max(low, limits[name][1]), min(high, limits[name][2]))
        for name, (low, high) in ends.items()
        if name in limits
    }
    return {name: pair for name, pair in cut.items() if pair != ends[name]}


def _arguments(recipe: Recipe) -> dict[str, float]:
    """The constructor's float arguments. A whole number counts where its default is a float."""
    maker: Any = recipe.constructor
    try:
        defaults = {k: p.default for k, p in inspect.signature(maker).parameters.items()}
    except (TypeError, ValueError):
        defaults = {}
    values = defaults | getattr(recipe.maker, "kwargs", {}) | recipe.kwargs
    return {
        name: float(value)
        for name, value in values.items()
        if isinstance(value, float) or (type(value) is int and type(defaults.get(name)) is float)
        if not name.startswith((PREFIX, SENSOR))
    }


def _effective(recipe: Recipe, candidates: _Ends, trials: "_Trials") -> _Ends:
    """Those that change what follows the same start and actions, and that run at both ends of their
    ranges. An attribute that an argument sets is left to that argument."""
    usual, again = trials.of(recipe), trials.of(recipe)
    if not (usual and again and all(map(np.array_equal, usual[0], again[0]))):
        return {}
    found, derived, attributes = _Ends(), set[str](), usual[1]
    for name, span in islice(candidates.items(), _MOST_TRIED):
        if name in derived or len(found) == MAX_PARAMETERS:
            continue
        ends = [trials.of(recipe.member({name: end})) for end in span]
        for end in filter(None, ends):
            derived |= {key for key in attributes if end[1].get(key) != attributes[key]} - {name}
        if all(ends) and all(_is_sound(end[0], usual[0]) for end in filter(None, ends)):
            episodes = [
                pair for end in filter(None, ends) for pair in zip(end[0], usual[0], strict=True)
            ]
            same_starts = all(np.array_equal(end[2], usual[2]) for end in filter(None, ends))
            if same_starts and any(_differ(*pair) for pair in episodes):
                found[name] = span
    return {k: v for k, v in found.items() if not (k.startswith(ATTRIBUTE) and k in derived)}


class _Trials:
    def __init__(self) -> None:
        self.steps = 0

    def of(self, recipe: Recipe) -> tuple[list[Array], dict[str, float], Array] | None:
        """The observations of a few episodes with fixed seeds and actions, the attributes before
        them, and their starts; or None if the task fails."""
        try:
            with recipe.build() as env:
                attributes = values_of(env.env)
                played = [self._episode(env, seed) for seed in range(_TRIAL_EPISODES)]
                return [seen for seen, _ in played], attributes, np.hstack([s for _, s in played])
        except InputError:
            return None

    def _episode(self, env: CheckedEnv, seed: int) -> tuple[Array, Array]:
        explorer = Explorer(env.spaces.action_set, generator(seed, "trial"))
        seen, over = [env.reset(seed)], False
        # An FMU's outputs often depend on its parameters at once, so its states are its start.
        inner = env.env.unwrapped
        states = inner.states() if isinstance(inner, FmuEnv) else np.zeros(0)
        while len(seen) <= _TRIAL_STEPS and not over:
            self.steps += 1
            observation, _, terminated, truncated = env.step(explorer(seen[-1][None])[0])
            seen, over = [*seen, observation], terminated or truncated
        return np.array(seen), states if states.size else seen[0]


def _differ(first: Array, second: Array) -> bool:
    steps = min(len(first), len(second))
    return not np.allclose(first[:steps], second[:steps], rtol=1e-6, atol=0)


def _is_sound(episodes: list[Array], usual: list[Array]) -> bool:
    ours, theirs = np.vstack(episodes), np.vstack(usual)
    alike = ours.shape[1] == theirs.shape[1]
    return alike and bool((np.abs(ours).max(0) <= BLOWN_UP * (1 + np.abs(theirs).max(0))).all())
