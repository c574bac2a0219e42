"""One C99 file, which allocates nothing."""

import json
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import jinja2
import numpy as np


def _initialiser(values: Any) -> str:
    numbers = ", ".join(map(repr, np.ravel(values).astype(float).tolist()))
    return "{\n" + textwrap.indent(textwrap.fill(numbers, 96), "    ") + "\n}"


def _in_comment(text: str) -> str:
    """The text quoted, with any character that could end a comment or begin a trigraph escaped."""
    return re.sub(r"[*?]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(text))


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
_TEMPLATES.filters |= {"initialiser": _initialiser, "in_comment": _in_comment, "c_type": _c_type}


def c_file(
    program: dict[str, Any],
    name: str,
    sensor_names: Sequence[str],
    step_seconds: float | None = None,
) -> str:
    """The policy's C source. Public names begin with `name`, so a program can link several."""
    prefix = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
    return _TEMPLATES.get_template("policy.c.jinja").render(
        program,
        prefix=prefix if prefix[:1].isalpha() else f"policy_{prefix}".rstrip("_"),
        sensor_names=sensor_names,
        step_seconds=step_seconds,
        controls=len(program["middle"]),
        width=max(max(np.shape(weights)) for weights, _ in program["layers"]),
    )
