"""A task file to start from, written from what an FMU declares."""

import json
import math
import re
from pathlib import Path

from distrl.core.errors import InputError
from distrl.core.formula import Formula
from distrl.envs.fmu.archive import Archive, model_of
from distrl.envs.fmu.task import argument_of
from distrl.envs.fmu.variables import Variable

_EPISODE_STEPS, _MOST_LISTED = 200, 200
_NOT_TEXT = ("yes", "no", "on", "off", "true", "false", "null")


def task_file(path: Path) -> str:
    """It runs none of the FMU's code."""
    model = model_of(Archive.read(path))
    numbers = [variable for variable in model.variables.values() if variable.numeric]
    inputs, outputs, parameters = (
        [variable for variable in numbers if variable.causality == causality]
        for causality in ("input", "output", "parameter")
    )
    states = [variable for variable in numbers if variable.state]
    # Without inputs, a task can still turn the parameters that may change as it runs.
    inputs, outputs = inputs or [each for each in parameters if each.tunable], outputs or states
    if not (inputs and outputs):
        lacks = "output to observe" if inputs else "input or tunable parameter to act on"
        raise InputError(f"{path} has no {lacks}. Add one to the model, and export it again.")
    span = (model.default("stopTime") or 0) - (model.default("startTime") or 0)
    step = model.default("stepSize") or (span / _EPISODE_STEPS if 0 < span < math.inf else 0.1)
    steps = min(max(round(span / step), 10), 1000) if 0 < span < math.inf else _EPISODE_STEPS
    first = next((each for each in outputs if each.real), outputs[0])
    goal = next(name for n in range(999) if (name := "goal" + "_" * n) not in model.variables)
    tracked = first.name if _is_plain(first.name) else f"`{first.name}`"
    bounded = math.isfinite(first.low) and math.isfinite(first.high)
    lines = [
        f"# A task for {_comment(model.name)}. Choose its set point and its reward, and keep only",
        "# the observations that the real plant has.",
        "fmu:",
        f"  path: {_text(str(path))}  # from this file's folder",
        f"  step: {_number(step)}  # seconds between two actions",
        f"  max_episode_steps: {steps}",
        "  observations:",
        *(f"    - {_text(each.name)}{_about(each)}" for each in outputs),
        "  actions:  # [lowest, highest]" + "; fill in each null" * any(map(_unbounded, inputs)),
        *(f"    {_text(each.name)}: {_range(each)}{_about(each, False)}" for each in inputs),
        "  set_points:  # each is drawn from its range for each episode, and is observed",
        f"    {goal}: {_range(first) if bounded else '[0, 1]'}",
        f"  reward: {_text(f'-abs({tracked} - {goal})')}",
        f"  # fails: {_comment(_text(f'abs({tracked}) > 100'))}  # ends the episode as a failure",
    ]
    if drawn := [each for each in states if each.settable][:_MOST_LISTED]:
        lines.append("  # starts:  # each is drawn from its range for each episode")
        for each in drawn:
            start = _number(each.start)
            lines.append(f"  #   {_text(each.name)}: [{start}, {start}]{_about(each)}")
    if parameters := [each for each in parameters if each.settable and each not in inputs]:
        lines.append("# kwargs:  # the FMU's parameters, which --set also sets")
        for each in parameters[:_MOST_LISTED]:
            lines.append(f"#   {_text(argument_of(each))}: {_number(each.start)}{_about(each)}")
        if (more := len(parameters) - _MOST_LISTED) > 0:
            lines.append(f"#   # and {more:,} more")
    return "\n".join(lines) + "\n"


def _is_plain(name: str) -> bool:
    """Whether a formula can name it without backticks."""
    try:
        return Formula(name, of_variables=True).columns == [name]
    except InputError:
        return False


def _text(text: str) -> str:
    plain = re.fullmatch(r"([A-Za-z_/]|-abs)[\w.()/>-]*( [\w.()>-]+)*", text, re.ASCII)
    return text if plain and text.lower() not in _NOT_TEXT else json.dumps(text)


def _comment(text: str) -> str:
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())


def _number(value: float) -> str:
    """Every YAML reader takes 1.0e-05 for a number, and not all take 1e-05."""
    return re.sub(r"^(-?\d)e", r"\1.0e", f"{value:.15g}") if math.isfinite(value) else "null"


def _declared(variable: Variable) -> tuple[float, float]:
    """Its bounds, less those that only say how many bits an integer has."""
    if variable.real or variable.high - variable.low < 255:
        return variable.low, variable.high
    return 0 if variable.low == 0 else -math.inf, math.inf


def _unbounded(variable: Variable) -> bool:
    return not all(map(math.isfinite, _declared(variable)))


def _range(variable: Variable) -> str:
    return f"[{', '.join(map(_number, _declared(variable)))}]"


def _about(variable: Variable, with_bounds: bool = True) -> str:
    low, high = _declared(variable)
    parts = [
        variable.unit,
        with_bounds and low > -math.inf and f"min {low:g}",
        with_bounds and high < math.inf and f"max {high:g}",
        variable.about,
    ]
    return f"  # {_comment(about)}" if (about := ", ".join(p for p in parts if p)) else ""
