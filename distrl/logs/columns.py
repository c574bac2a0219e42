"""Which of a table's columns plays which part."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from distrl.core.errors import InputError, did_you_mean
from distrl.core.formula import Formula
from distrl.envs.user_code import split_attribute
from distrl.logs.log import Column, LogSpec
from distrl.logs.names import OBSERVATION, bare, completed, listed, pairs_by_name, plain

FLAG_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
FLAGS = ("terminated", "truncated", "done", "transferred")
# Each part's usual names, as a pattern over lower case and underscores.
_USUAL = {
    "observations": OBSERVATION,
    "actions": "act|actions?",
    "reward": "rew|rewards?",
    "next_observations": f"(?:next|new)_?(?:{OBSERVATION})|(?:{OBSERVATION})_?next",
    "terminated": "terminated|terminals?|terminations?|is_terminal",
    "truncated": "truncated|truncations?|time_?outs?",
    "done": "dones?",
    "episode": "episodes?|episode_(?:id|index)",
    "time": "time|time_?stamp|date_?time|elapsed(?:_time)?|x_value",
    "transferred": "transferred",
}
# LeRobot's and d3rlpy's names, which count where the usual ones are absent.
_OTHERWISE = {
    "observations": ["observation_state", "observation_environment_state"],
    "reward": ["next_reward"],
    "done": ["next_done"],
    "truncated": ["episode_terminals"],
}
_REQUIRED = {"observations": "obs_0, obs_1, ...", "actions": "action"}
_SEVERAL = ("observations", "actions", "next_observations")
_TIME_UNIT = (
    "(?:_(?:[mnuμ]?s|secs?|(?:milli|micro|nano)?seconds|millis|micros|min|minutes|h|hours))?"
)
_NEXT = r"^(?:next|new)[\s._-]?|[\s._-]?(?:next|new|prime|')(?=$|[\s._(\[-])"
_DEVICE = (
    r"(?:joint|axis|motor|servo|channel|device|robot|agent|env|leg|wheel)(?:_?(?:id|index|name))?"
    "|id|name"
)


@dataclass(frozen=True)
class Table:
    """One file's rows.

    Attributes:
        rows: a DataFrame of the columns that play a part, indexed as the user would count rows.
        parts: each part's columns, in order; none where the file lacks it.
        unused: the file's other columns.
        formula: the reward's formula, if any. `parts["reward"]` then lists the columns it uses.
        time_unit: the unit that a row of units gives the time column.
        period: the seconds between rows, if the file's metadata says.
        labels: the names that its metadata gives to numbered columns.
        notes: sentences on how it was read.
    """

    file: str
    rows: pd.DataFrame
    parts: dict[str, list[str]]
    unused: list[str]
    formula: Formula | None
    time_unit: str = ""
    period: float | None = None
    labels: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def is_header(cells: Sequence[str], spec: LogSpec) -> bool:
    """Whether these cells name two of the observations, the actions and the reward."""
    return sum(bool(_candidates(cells, part, spec)) for part in (*_REQUIRED, "reward")) > 1


def find_columns(
    names: Sequence[str], spec: LogSpec, file: str
) -> tuple[dict[str, list[str]], Formula | None]:
    """Each part's columns, and the reward's formula if it has one."""
    formula, found = None, {part: list[str]() for part in _USUAL}
    if isinstance(text := spec.reward, str) and not _candidates(names, "reward", spec):
        formula = None if split_attribute(text) else Formula(text)
        for name in formula.columns if formula else ():
            found["reward"] += _named(names, name, "reward", file)
    else:
        found["reward"] = _columns(names, "reward", spec, file)
    found |= {
        part: _columns(names, part, spec, file) for part in _USUAL if part not in ("reward", "time")
    }
    found["time"] = _time_column(names, found, spec, file)
    for part, usual in _REQUIRED.items():
        if not found[part]:
            raise InputError(
                f"{file} has no column for the {part}. Name it {usual}, or give `observations: "
                "[NAME, ...]` and `actions: [NAME, ...]` under `log:` in a task file. A number "
                f"there counts columns from 0. Its columns are: {listed(names)}."
            )
    sensors, following = len(found["observations"]), len(found["next_observations"])
    if following not in (0, sensors):
        raise InputError(
            f"{file} has {sensors} observation columns, but {following} for the next observation."
        )
    stems = [re.sub(_NEXT, "", name, flags=re.IGNORECASE) for name in found["next_observations"]]
    order = completed(pairs_by_name(stems, found["observations"]), following)
    found["next_observations"] = [found["next_observations"][index] for index in order]
    return found, formula


def names_a_device(name: str) -> bool:
    return bool(re.fullmatch(_DEVICE, bare(name)))


def refuse_interleaved(others: pd.DataFrame, file: str) -> None:
    """Refuse a table in which one of the unused columns names a joint or a device for each row."""
    for name, column in others.head(1000).astype(str).items():
        count, worded = column.nunique(), column.str.contains("[A-Za-z]").all()
        flag = column.str.lower().isin(FLAG_WORDS).all()
        if 1 < count <= len(column) / 4 and ((worded and not flag) or names_a_device(str(name))):
            # In turn, no value comes again before all the others have.
            codes = pd.Series(column.factorize()[0])
            if (codes == codes.shift(count)).mean() > 0.7 and (codes.diff() != 0).mean() > 0.9:
                raise InputError(
                    f"{file} has a row for each '{name}' ({listed(list(column.unique()))}) at each "
                    f"time. Pivot it to one row for each time, with columns for each '{name}', or "
                    "keep the rows of one."
                )


def _time_column(
    names: Sequence[str], found: dict[str, list[str]], spec: LogSpec, file: str
) -> list[str]:
    if spec.time is not None:
        return [] if spec.time is False else _named(names, spec.time, "time", file)
    free = [name for name in names if name not in found["observations"] + found["actions"]]
    patterns = [usual + _TIME_UNIT for usual in _USUAL["time"].split("|")] + ["t_[mnu]?s"]
    return [n for pattern in patterns for n in free if re.fullmatch(pattern, bare(n))][:1]


def used_columns(parts: dict[str, list[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in parts.values() for name in names))


def _wanted(part: str, spec: LogSpec) -> list[Column]:
    given = getattr(spec, part, None)
    if isinstance(given, dict):
        return list(given.values())
    return [] if given is None else given if isinstance(given, list) else [given]


def _numbered(names: Sequence[str], pattern: str, several: bool) -> list[tuple[int, str]]:
    number = r"(?:_?(\d+))?" if several else "(?:_(0))?"
    whole = re.compile(f"(?:{pattern}){number}")
    matches = ((whole.fullmatch(plain(n)) or whole.fullmatch(bare(n)), n) for n in names)
    return sorted((int(match[1] or -1), name) for match, name in matches if match)


def _candidates(names: Sequence[str], part: str, spec: LogSpec) -> list[tuple[int, str]]:
    if not (wanted := [name for name in _wanted(part, spec) if isinstance(name, str)]):
        return _numbered(
            names, "|".join([_USUAL[part], *_OTHERWISE.get(part, [])]), part in _SEVERAL
        )
    # "-cost" and "a/b" are formulas, though `plain` would drop their signs.
    loose = [
        name for name in wanted if name in names or part != "reward" or not set(name) & {*"-/"}
    ]
    pattern = "|".join(re.escape(plain(name)) for name in loose) or "(?!)"
    return _numbered(names, pattern, part in _SEVERAL)


def _columns(names: Sequence[str], part: str, spec: LogSpec, file: str) -> list[str]:
    def matching(pattern: str) -> list[str]:
        return _in_order(_numbered(names, pattern, part in _SEVERAL), part, file)

    if wanted := _wanted(part, spec):
        return [column for name in wanted for column in _named(names, name, part, file)]
    found = matching(_USUAL[part]) or [
        n for other in _OTHERWISE.get(part, []) for n in matching(other)
    ]
    numbers = {number for number, _ in _numbered(found, _USUAL[part], True)}
    for name in names if part in _SEVERAL and max(numbers, default=-1) >= 0 else ():
        like = re.fullmatch(rf"(?:{_USUAL[part]})_?(\d+)\D.*", plain(name))
        if like and int(like[1]) not in numbers:
            raise InputError(
                f"In {file}, '{name}' looks like one of the {part.replace('_', ' ')}, "
                f"{listed(found)}. Put what follows its number in brackets, or list the columns "
                "under `log:` in a task file."
            )
    return found


def _named(names: Sequence[str], name: Column, part: str, file: str) -> list[str]:
    if isinstance(name, int):
        if not 0 <= name < len(names):
            raise InputError(f"{file} has columns 0 to {len(names) - 1}, and no column {name}.")
        return [names[name]]
    exact = [(-1, n) for n in names if n == name]
    same = exact or [(-1, n) for n in names if plain(n) == plain(name)]
    # An array in an NPZ or Parquet file has become several numbered columns.
    if not (same := same or _numbered(names, re.escape(plain(name)), part in _SEVERAL)):
        hint = did_you_mean(name, names) or f" Its columns are: {listed(names)}."
        raise InputError(f"{file} has no column '{name}'.{hint}")
    return _in_order(same, part, file)


def _in_order(numbered: list[tuple[int, str]], part: str, file: str) -> list[str]:
    numbers, names = [number for number, _ in numbered], [name for _, name in numbered]
    if len(numbers) > 1 and numbers not in (list(range(n, n + len(numbers))) for n in (0, 1)):
        raise InputError(
            f"In {file} the columns for the {part} are repeated or one is missing: "
            f"{listed(names)}. Mend them, or name others under `log:` in a task file."
        )
    return names
