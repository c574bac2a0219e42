"""A formula of a log's columns. It is walked as a tree and never run, so it can only calculate."""

import ast
import re
from collections.abc import Callable, Mapping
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
}
_FUNCTIONS: dict[str, Any] = {
    **{name: getattr(np, name) for name in ("abs", "sqrt", "exp", "log", "sin", "cos", "tanh")},
    "min": np.minimum,
    "max": np.maximum,
}
_ALLOWED = (
    f"A formula has numbers, pi, columns, + - * / % **, brackets, and {', '.join(_FUNCTIONS)}. "
    "Put a column's name between backticks if it is not a single word."
)

_Term = Callable[[Mapping[str, Array]], Any]


class Formula:
    """A parsed formula. Call it with the values of each name in `columns`."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise InputError(f"A formula may have {MAX_LENGTH} characters, not {len(text):,}.")
        self._text, self.columns = text, list[str]()
        # A name in backticks becomes a string literal, which a formula cannot otherwise hold.
        pieces = re.split("`([^`]+)`", text)
        plain, self._quoted = pieces[::2], pieces[1::2]
        if re.search("[\"'#]", "".join(plain)):
            raise self._refusal("a quote or a comment")
        source = plain[0] + "".join(f'("{n}"){rest}' for n, rest in enumerate(plain[1:]))
        try:
            self._term = self._read(ast.parse(" ".join(source.split()), mode="eval").body)
        except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError) as error:
            raise InputError(
                f"The reward '{text}' is neither a column nor a formula. {_ALLOWED}"
            ) from error

    def __call__(self, values: Mapping[str, Array], rows: int) -> Array:
        """The formula's value at each row, which is NaN or infinite where it is undefined."""
        with np.errstate(all="ignore"):
            return np.zeros(rows) + self._term(values)

    def _read(self, node: ast.expr) -> _Term:
        match node:
            case ast.Constant(str(number)):
                return self._column(self._quoted[int(number)])
            case ast.Constant(int(number) | float(number)) if not isinstance(number, bool):
                value = float(number)
                return lambda _: value
            case ast.Name("pi"):
                return lambda _: np.pi
            case ast.Name(name):
                return self._column(name)
            case ast.UnaryOp(operator, operand) if type(operator) in _OPERATORS:
                return self._applied(_OPERATORS[type(operator)], [operand])
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return self._applied(_OPERATORS[type(operator)], [left, right])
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
        return InputError(f"The reward '{self._text}' holds {what}. {_ALLOWED}")
