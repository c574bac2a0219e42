"""One C99 file, which allocates nothing."""

import json
import re
import textwrap
from itertools import zip_longest
from typing import Any

import jinja2
import numpy as np

from distrl.exports.labels import Labels


def _initialiser(values: Any) -> str:
    numbers = ", ".join(map(repr, np.ravel(values).astype(float).tolist()))
    return "{\n" + textwrap.indent(textwrap.fill(numbers, 96), "    ") + "\n}"


def _in_comment(text: str) -> str:
    """The text quoted, with any character that could end a comment or begin a trigraph escaped."""
    return re.sub(r"[*?]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(text))


def _described(names: list[str], bounds: list[list[float | None]], labels: Labels) -> list[str]:
    """For the comment at the top: each name, with its unit and its bounds where those are known."""
    tracked, lines = {goal: sensor for sensor, goal in labels.set_points.items()}, []
    for name, (low, high) in zip_longest(names, bounds, fillvalue=(None, None)):
        parts = [
            _in_comment(str(name)),
            name in tracked and f"the set point of {_in_comment(tracked[name])}",
            name in labels.units and f"in {_in_comment(labels.units[name])}",
            low is not None and f"at least {low:.7g}",
            high is not None and f"at most {high:.7g}",
        ]
        lines.append(", ".join(part for part in parts if part))
    return lines


def _c_type(values: Any) -> str:
    """The narrowest C type that holds the values exactly. Most weights were learned in 32 bits."""
    with np.errstate(over="ignore"):
        return "float" if np.array_equal(np.float32(values), values) else "double"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("distrl.exports", "."),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {"initialiser": _initialiser, "c_type": _c_type}


def c_file(program: dict[str, Any], name: str, labels: Labels) -> str:
    """The policy's C source. Public names begin with `name`, so a program can link several."""
    prefix = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
    return _TEMPLATES.get_template("policy.c.jinja").render(
        program,
        prefix=prefix if prefix[:1].isalpha() else f"policy_{prefix}".rstrip("_"),
        observed=_described(labels.sensor_names, labels.sensor_bounds, labels),
        driven=_described(labels.control_names, labels.control_bounds, labels),
        step_seconds=labels.step_seconds,
        policy_hash=labels.policy_hash,
        controls=len(program["middle"]),
        width=max(max(np.shape(weights)) for weights, _ in program["layers"]),
    )
