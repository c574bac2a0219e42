"""The `fmu` block of a task file, checked against what the FMU declares."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import pydantic

from distrl.core.errors import InputError
from distrl.core.formula import Formula
from distrl.envs.fmu.archive import Archive, Model, model_of
from distrl.envs.fmu.variables import Variable, is_number

# Before a variable's name, this says that the FMU's is meant, and none of distrl's own arguments.
PREFIX = "fmu."
_RESERVED = ("actuator.", "sensor.", "model.", "self.", PREFIX)
# A quarter of an absolute temperature is no likely value, so such a one ranges by this factor.
_LEAST_KELVIN, _KELVIN_FACTOR = 200, 1.1

Range = tuple[Any, Any]
_Text = Annotated[str, pydantic.Field(coerce_numbers_to_str=True)]


@dataclass(frozen=True)
class FmuSpec:
    """The block as it was written. An action without a range has the FMU's own bounds."""

    path: str
    step: Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)]
    observations: Annotated[list[str], pydantic.Field(min_length=1)]
    actions: Annotated[dict[str, Any], pydantic.Field(min_length=1)]
    reward: _Text
    max_episode_steps: pydantic.StrictInt = 1000
    fails: _Text | None = None
    set_points: dict[str, Any] = field(default_factory=dict)
    starts: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class FmuTask:
    """`folder` is where the user's own file is, or empty if that is not known."""

    spec: FmuSpec
    archive: Archive
    folder: str = ""

    def owns(self, argument: str) -> bool:
        """Whether an argument that looks like one of distrl's can only mean the FMU's variable."""
        ours = argument.startswith(
            ("actuator.gain", "actuator.lag", "actuator.delay", "sensor.noise")
        )
        model = model_of(self.archive)
        return not ours and (argument in model.variables or argument in model.arrays)


def argument_of(variable: Variable) -> str:
    """The name under which `--set` reaches it."""
    return PREFIX * variable.name.startswith(_RESERVED) + variable.name


class Wiring:
    """A task's names as the FMU's variables, with `kwargs` over its set points and its starts."""

    def __init__(self, task: FmuTask, kwargs: Mapping[str, Any]) -> None:
        spec, self.model = task.spec, model_of(task.archive)
        model, goals = self.model, tuple(spec.set_points)
        if twice := [name for name in spec.observations if name in goals]:
            raise InputError(
                f"The set point '{twice[0]}' is observed anyway, so drop it from `observations`."
            )
        self.observed = [
            _numeric(variable, "`observations`")
            for name in spec.observations
            for variable in model.elements(name, "`observations`")
        ]
        self.actions = {
            variable: _action_range(variable, given, model)
            for name, given in spec.actions.items()
            for variable in model.elements(name, "`actions`")
        }
        self.set_points = {
            name: _set_point_range(name, kwargs.get(name, given))
            for name, given in spec.set_points.items()
        }
        self.starts: dict[Variable, Range] = {}
        for name, given in spec.starts.items():
            self._start(name, given, "`starts`")
        for name, given in kwargs.items():
            if name not in goals:
                self._start(name.removeprefix(PREFIX), given, "--set, --vary or `kwargs`", goals)
        # An FMU that has a variable of a set point's name is told the set point.
        self.told = [model.variables[name] for name in goals if name in model.variables]
        for variable in self.told:
            held = variable.causality in ("input", "parameter") and variable not in self.actions
            if not (held and variable.settable and variable.real):
                raise InputError(
                    f"The set point '{variable.name}' has the name of a variable of {model.name} "
                    "that cannot hold it. Give it another name."
                )
            for end in self.set_points[variable.name]:
                variable.checked(end, "`set_points`")
        self.reward = Formula(spec.reward, "reward", of_variables=True)
        self.fails = Formula(spec.fails, "condition", of_variables=True) if spec.fails else None
        self.used = [
            _numeric(model.variable(name, where, goals), where)
            for where, formula in (("`reward`", self.reward), ("`fails`", self.fails))
            for name in (formula.columns if formula else ())
            if name not in goals
        ]

    def tracked(self) -> dict[str, str]:
        """For each observation from which the reward takes a set point, that set point."""
        seen = [variable.name for variable in self.observed]
        pairs = (pair[::way] for pair in self.reward.differences for way in (1, -1))
        return {name: goal for name, goal in pairs if name in seen and goal in self.set_points}

    def parameters(self) -> dict[str, tuple[float, float, float]]:
        """Each real parameter that keeps one value: that value, and the limits of its range."""
        found, starts = {}, {variable.place: ends for variable, ends in self.starts.items()}
        taken = {variable.place for variable in (*self.actions, *self.told)}
        for variable in self.model.variables.values():
            if variable.causality != "parameter" or not (variable.real and variable.settable):
                continue
            value, highest = starts.get(variable.place, (variable.start, variable.start))
            if value != highest or variable.place in taken:
                continue
            taken.add(variable.place)
            low, high = variable.low, variable.high
            if variable.unit == "K" and value >= _LEAST_KELVIN:
                low, high = max(low, value / _KELVIN_FACTOR), min(high, value * _KELVIN_FACTOR)
            found[argument_of(variable)] = value, low, high
        return found

    def _start(self, name: str, given: Any, where: str, others: tuple[str, ...] = ()) -> None:
        """An array takes a list with a value or a range for each element, or one value for all."""
        elements = self.model.elements(name, where, others)
        listed = name in self.model.arrays and isinstance(given, list | tuple)
        if listed and len(given) != len(elements):
            raise InputError(
                f"{where} gives {len(given)} values for '{name}', which has {len(elements)}. List "
                "them row by row."
            )
        for index, variable in enumerate(elements):
            if not variable.settable:
                raise InputError(
                    f"{where} names '{name}', which {self.model.name} does not let be set. Set "
                    "a parameter, an input, or a variable that has a start value."
                )
            ends = _pair(given[index] if listed else given, name, where)
            self.starts[variable] = _ordered(variable, ends, where)


def _pair(given: Any, name: str, where: str) -> Range:
    if not isinstance(given, list | tuple):
        return given, given
    if len(given) != 2:
        raise InputError(f"{where} gives {given} for '{name}'. A range is [lowest, highest].")
    return given[0], given[1]


def _ordered(variable: Variable, ends: Range, where: str) -> Range:
    low, high = (variable.checked(end, where) for end in ends)
    if low > high or (low != high and not variable.numeric):
        raise InputError(
            f"{where} gives {list(ends)} for '{variable.name}'. A range is [lowest, highest]."
        )
    return low, high


def _numeric(variable: Variable, where: str) -> Variable:
    if not variable.numeric:
        raise InputError(
            f"{where} names '{variable.name}', which is a {variable.kind}, not a number."
        )
    return variable


def _action_range(variable: Variable, given: Any, model: Model) -> Range:
    if not _numeric(variable, "`actions`").tunable:
        inputs = [each.name for each in model.variables.values() if each.causality == "input"]
        raise InputError(
            f"`actions` names '{variable.name}', which is neither an input nor a tunable parameter "
            f"of {model.name}. Its inputs are: {', '.join(inputs[:30]) or 'none'}."
        )
    ends = zip(_pair(given, variable.name, "`actions`"), (variable.low, variable.high), strict=True)
    low, high = (declared if end is None else end for end, declared in ends)
    if low == high or low == -math.inf or high == math.inf:
        raise InputError(
            f"The action '{variable.name}' needs a range. Give the lowest and the highest value "
            f"that the actuator may take, as in `{variable.name}: [0, 10]`."
        )
    return _ordered(variable, (low, high), "`actions`")


def _set_point_range(name: str, given: Any) -> Range:
    ends = _pair(given, name, "`set_points`")
    if not (all(map(is_number, ends)) and ends[0] <= ends[1]):
        raise InputError(
            f"The set point '{name}' is a number, or a range [lowest, highest], not {given!r}."
        )
    return float(ends[0]), float(ends[1])
