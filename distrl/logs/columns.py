"""Which of a table's columns plays which part."""

import re
from collections.abc import Sequence

from distrl.core.errors import InputError, did_you_mean
from distrl.logs.log import LogSpec

FLAG_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_OBSERVATION = "obs|observations?|states?"
# Each part's usual names, as a pattern over lower case and underscores.
_USUAL = {
    "observations": _OBSERVATION,
    "actions": "act|actions?",
    "reward": "rew|rewards?",
    "next_observations": f"(?:next|new)_?(?:{_OBSERVATION})|(?:{_OBSERVATION})_?next",
    "terminated": "terminated|terminals?|terminations?|is_terminal",
    "truncated": "truncated|truncations?|time_?outs?",
    "done": "dones?",
    "episode": "episodes?|episode_(?:id|index)",
    "transferred": "transferred",
}
_REQUIRED = {"observations": "obs_0, obs_1, ...", "actions": "action", "reward": "reward"}
_SEVERAL = ("observations", "actions", "next_observations")


def _plain(name: str) -> str:
    return re.sub(r"[\s._\[\]-]+", "_", name.casefold()).strip("_")


def is_header(cells: Sequence[str], spec: LogSpec) -> bool:
    """Whether these cells name both the reward and an action or an observation."""
    found = [part for part in _REQUIRED if _candidates(cells, part, spec)]
    return "reward" in found and len(found) > 1


def find_columns(names: Sequence[str], spec: LogSpec, file: str) -> dict[str, list[str]]:
    """For each part, its columns in order; none where the table lacks it."""
    found = {part: _columns(names, part, spec, file) for part in _USUAL}
    for part, usual in _REQUIRED.items():
        if not found[part]:
            raise InputError(
                f"{file} has no column for the {part}. Name it {usual}, or name your own under "
                f"`log:` in a task file. Its columns are: {', '.join(names[:30])}."
            )
    sensors, following = len(found["observations"]), len(found["next_observations"])
    if following not in (0, sensors):
        raise InputError(
            f"{file} has {sensors} observation columns, but {following} for the next observation."
        )
    return found


def _wanted(part: str, spec: LogSpec) -> list[str]:
    given = getattr(spec, part, None) or []
    return [given] if isinstance(given, str) else given


def _numbered(names: Sequence[str], pattern: str, several: bool) -> list[tuple[int, str]]:
    number = r"(?:_?(\d+))?" if several else "(?:_(0))?"
    matches = ((re.fullmatch(f"(?:{pattern}){number}", _plain(name)), name) for name in names)
    return sorted((int(match[1] or -1), name) for match, name in matches if match)


def _candidates(names: Sequence[str], part: str, spec: LogSpec) -> list[tuple[int, str]]:
    pattern = "|".join(re.escape(_plain(name)) for name in _wanted(part, spec)) or _USUAL[part]
    return _numbered(names, pattern, part in _SEVERAL)


def _columns(names: Sequence[str], part: str, spec: LogSpec, file: str) -> list[str]:
    if not (wanted := _wanted(part, spec)):
        return _in_order(_candidates(names, part, spec), part, file)
    columns = []
    for name in wanted:
        exact = [(-1, n) for n in names if n == name]
        same = exact or [(-1, n) for n in names if _plain(n) == _plain(name)]
        # An array in an NPZ or Parquet file has become several numbered columns.
        if not (same := same or _numbered(names, re.escape(_plain(name)), part in _SEVERAL)):
            raise InputError(f"{file} has no column '{name}'.{did_you_mean(name, names)}")
        columns += _in_order(same, part, file)
    return columns


def _in_order(numbered: list[tuple[int, str]], part: str, file: str) -> list[str]:
    numbers, names = [number for number, _ in numbered], [name for _, name in numbered]
    if len(numbers) > 1 and numbers not in (list(range(n, n + len(numbers))) for n in (0, 1)):
        raise InputError(
            f"In {file} the columns for the {part} are repeated or one is missing: "
            f"{', '.join(names[:30])}. Mend them, or name others under `log:` in a task file."
        )
    return names
