"""The variables that an FMU declares, with each element of an array as one of its own."""

import math
import sys
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from distrl.core.errors import InputError

MAX_VARIABLES = 500_000
# Tools write a huge number, such as 1e60, for a bound that is not there.
_NO_BOUND = 1e30
_REALS, _OTHERS = ("Real", "Float32", "Float64"), ("String", "Binary", "Clock")


@dataclass(frozen=True, eq=False)
class Variable:
    """`kind` is its type as FMI's functions name it.

    Attributes:
        settable: whether it takes a value at the start of a simulation.
        tunable: whether it takes a new one at any step.
        state: whether the solver integrates it.
        starts: the start values of its whole array, in which it has the place `index`.
    """

    name: str
    reference: int
    kind: str
    causality: str
    settable: bool
    tunable: bool
    state: bool
    unit: str
    low: float
    high: float
    about: str
    starts: tuple[Any, ...]
    index: int = 0

    @property
    def start(self) -> Any:
        return self.starts[self.index]

    @property
    def place(self) -> tuple[str, int, int]:
        """Its aliases have the same one."""
        return self.kind, self.reference, self.index

    @property
    def real(self) -> bool:
        return self.kind in _REALS

    @property
    def numeric(self) -> bool:
        return self.kind not in _OTHERS

    def checked(self, value: Any, where: str) -> Any:
        """The value in the variable's own type. FMUs do not enforce their bounds, so this does."""
        if self.kind == "String" and isinstance(value, str):
            return value
        if not (self.numeric and is_number(value) and (self.real or float(value) % 1 == 0)):
            kinds = {"Boolean": "true or false", "String": "text"}
            wanted = "a finite number" if self.real else kinds.get(self.kind, "a whole number")
            raise InputError(f"{where} gives {value!r} for '{self.name}', which takes {wanted}.")
        if not self.low <= value <= self.high:
            side, bound = ("min", self.low) if value < self.low else ("max", self.high)
            raise InputError(
                f"{where} gives {value!r} for '{self.name}', and the FMU declares a {side} of "
                f"{bound:g}."
            )
        return float(value) if self.real else int(float(value))


def is_number(value: Any) -> bool:
    largest: Any = sys.float_info.max
    return isinstance(value, Real) and abs(value) <= largest


def variables_of(description: Any) -> tuple[dict[str, Variable], dict[str, list[str]]]:
    """The variables of FMPy's `ModelDescription` by name, and the names of each array's elements.

    Elements count from 1, as in Modelica.
    """
    declared, variables, arrays = description.modelVariables, {}, {}
    if sum(math.prod(each.shape or ()) for each in declared) > MAX_VARIABLES:
        raise InputError(f"it has over {MAX_VARIABLES:,} variables, which is the limit")
    states = {getattr(each.derivative, "name", None) for each in declared}
    enumeration = "Int64" if description.fmiVersion.startswith("3") else "Integer"
    for each in declared:
        kind = enumeration if each.type == "Enumeration" else each.type
        whole = _variable(each, kind, each.name in states)
        for name in (each.name, *(alias.name for alias in each.aliases)):
            if not each.shape:
                variables[name] = whole if name == each.name else replace(whole, name=name)
                continue
            places = (",".join(str(n + 1) for n in place) for place in np.ndindex(each.shape))
            if names := [f"{name}[{place}]" for place in places]:
                arrays[name] = names
            variables |= {n: replace(whole, name=n, index=i) for i, n in enumerate(names)}
    return variables, arrays


def _variable(declared: Any, kind: str, state: bool) -> Variable:
    def inherited(attribute: str) -> Any:
        return getattr(declared, attribute) or getattr(declared.declaredType, attribute, None)

    low, high = _widest(declared, kind)
    if (text := inherited("min")) and float(text) > -_NO_BOUND:
        low = float(text)
    if (text := inherited("max")) and float(text) < _NO_BOUND:
        high = float(text)
    causality, variability = declared.causality, declared.variability
    has_start = variability != "constant" and declared.initial in ("exact", "approx")
    return Variable(
        declared.name,
        declared.valueReference,
        kind,
        causality,
        settable=causality == "input" or (has_start and causality != "structuralParameter"),
        tunable=causality == "input" or (causality, variability) == ("parameter", "tunable"),
        state=state,
        unit=inherited("unit") or "",
        low=low,
        high=high,
        about=declared.description or "",
        starts=_starts(declared, kind),
    )


def _widest(declared: Any, kind: str) -> tuple[float, float]:
    """The values that its type holds."""
    if items := [int(item.value) for item in getattr(declared.declaredType, "items", ())]:
        return min(items), max(items)
    if kind in _REALS + _OTHERS:
        return -math.inf, math.inf
    if kind == "Boolean":
        return 0, 1
    whole = np.iinfo("int32" if kind == "Integer" else kind.lower())
    return whole.min, whole.max


def _starts(declared: Any, kind: str) -> tuple[Any, ...]:
    """One start value may stand for all of an array's. Without any, they are zero."""
    size = math.prod(declared.shape or ())
    if kind in _OTHERS:
        return (declared.start or "",) * size
    words = (declared.start or "0").replace("true", "1").replace("false", "0").split()
    values = tuple(map(float if kind in _REALS else int, words))
    return values if len(values) == size else values[:1] * size
