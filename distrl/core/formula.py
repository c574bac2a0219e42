"""A formula of named values. It is walked as a tree and never run, so it can only calculate."""

import ast
import re
from collections.abc import Callable, Mapping
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from distrl.core.arrays import Array
from distrl.core.errors import InputError

MAX_LENGTH = 500
_OPERATORS: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    ast.Not: lambda value: np.logical_not(value) * 1.0,
}
_COMPARISONS: dict[type, Any] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_FUNCTIONS: dict[str, Any] = {
    **{name: getattr(np, name) for name in ("abs", "sqrt", "exp", "log", "sin", "cos", "tanh")},
    "min": np.minimum,
    "max": np.maximum,
}
_ALLOWED = (
    "A formula has numbers, pi, names, + - * / % **, comparisons, `and`, `or`, `not`, brackets, "
    f"and {', '.join(_FUNCTIONS)}. Put a name between backticks if it is not a single word."
)

_Term = Callable[[Mapping[str, Any]], Any]


class Formula:
    """A parsed formula. Call it with the values of each name in `columns`.

    A comparison is 1 if it holds, and otherwise 0. A formula `of_variables` also takes Modelica's
    names: `tank.level`, `x[1]` or `der(h)`. `differences` are the pairs of names of which it takes
    one from the other.
    """

    def __init__(self, text: str, role: str = "reward", of_variables: bool = False) -> None:
        if len(text) > MAX_LENGTH:
            raise InputError(f"A formula may have {MAX_LENGTH} characters, not {len(text):,}.")
        self._text, self._role, self._of_variables = text, role, of_variables
        self.columns, self.differences = list[str](), list[tuple[str, str]]()
        # A name in backticks becomes a string literal, which a formula cannot otherwise hold.
        pieces = re.split("`([^`]+)`", text)
        plain, self._quoted = pieces[::2], pieces[1::2]
        if re.search("[\"'#]", "".join(plain)):
            raise self._refusal("a quote or a comment")
        source = plain[0] + "".join(f'("{n}"){rest}' for n, rest in enumerate(plain[1:]))
        try:
            self._term = self._read(ast.parse(" ".join(source.split()), mode="eval").body)
        except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError) as error:
            neither = "not" if of_variables else "neither a column nor"
            raise InputError(f"The {role} '{text}' is {neither} a formula. {_ALLOWED}") from error

    def __call__(self, values: Mapping[str, Array], rows: int) -> Array:
        """The formula's value at each row, which is NaN or infinite where it is undefined."""
        with np.errstate(all="ignore"):
            return np.zeros(rows) + self._term(values)

    def at(self, values: Mapping[str, float]) -> float:
        with np.errstate(all="ignore"):
            return float(self._term(values))

    def _name(self, node: ast.expr) -> str | None:
        match node:
            case ast.Constant(str(number)):
                return self._quoted[int(number)]
            case ast.Name(name) if name != "pi":
                return name
            case ast.Attribute() | ast.Subscript() | ast.Call(ast.Name("der")):
                return ast.unparse(node).replace(" ", "") if self._of_variables else None
        return None

    def _read(self, node: ast.expr) -> _Term:
        if (column := self._name(node)) is not None:
            return self._column(column)
        match node:
            case ast.Constant(int(number) | float(number)) if not isinstance(number, bool):
                value = float(number)
                return lambda _: value
            case ast.Name("pi"):
                return lambda _: np.pi
            case ast.UnaryOp(operator, operand) if type(operator) in _OPERATORS:
                return self._applied(_OPERATORS[type(operator)], [operand])
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                first, second = self._name(left), self._name(right)
                if first and second and isinstance(operator, ast.Sub):
                    self.differences.append((first, second))
                return self._applied(_OPERATORS[type(operator)], [left, right])
            case ast.Compare(left, signs, rest) if set(map(type, signs)) <= _COMPARISONS.keys():
                tests = [_COMPARISONS[type(sign)] for sign in signs]

                def all_hold(*sides: Any) -> Any:
                    held = (test(*pair) for test, pair in zip(tests, pairwise(sides), strict=True))
                    return reduce(np.logical_and, held) * 1.0

                return self._applied(all_hold, [left, *rest])
            case ast.BoolOp(word, operands):
                join = np.logical_and if isinstance(word, ast.And) else np.logical_or
                return self._applied(lambda *parts: reduce(join, parts) * 1.0, operands)
            case ast.Call(ast.Name(name), operands, []) if name in _FUNCTIONS:
                if len(operands) != _FUNCTIONS[name].nin:
                    raise self._refusal(f"{name} with {len(operands)} arguments")
                return self._applied(_FUNCTIONS[name], operands)
        raise self._refusal(f"'{ast.unparse(node)}', which is not arithmetic")

    def _column(self, name: str) -> _Term:
        self.columns += [name] * (name not in self.columns)
        return lambda values: values[name]

    def _applied(self, function: Callable[..., Any], operands: list[ast.expr]) -> _Term:
        terms = [self._read(operand) for operand in operands]
        return lambda values: function(*(term(values) for term in terms))

    def _refusal(self, what: str) -> InputError:
        return InputError(f"The {self._role} '{self._text}' holds {what}. {_ALLOWED}")
