"""The names of columns and sensors: their spelling, their units, and which stand for which."""

import re
from collections.abc import Callable, Sequence

from distrl.core.errors import InputError

OBSERVATION = "obs|observations?|states?"
_MOST_NAMED = 30
_BRACKETED = r"(.*\S)\s*[(\[]\s*(?!\d+\s*[)\]])([^()\[\]]+?)\s*[)\]]\s*"
# Without brackets, only a familiar unit can be told from the rest of a name.
_UNIT = r"[kcmuμn]?(?:m|s|v|a|n|nm|w|g|pa|hz)|rad|deg|degc|c|f|k|bar|psi|rpm|[mr]ps|pct|sec|min|h"
_SUFFIXED = rf"(.+?)_((?:{_UNIT})(?:_(?:per_)?s2?)?)"
_PLACEHOLDER = (
    rf"(?:{OBSERVATION}|act|actions?|column|observation_(?:environment_)?state)(?:_?\d+)?"
)


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
    return ", ".join(names[:_MOST_NAMED]) + more


def plain(name: str) -> str:
    """The name in lower case, with underscores between its words."""
    return re.sub(r"[\s._\[\]/-]+", "_", re.sub(r"\((\d+)\)", r"_\1", name.casefold())).strip("_")


def bare(name: str) -> str:
    """The plain name, less a unit in brackets."""
    return plain(match[1] if (match := re.fullmatch(_BRACKETED, name)) else name)


def split_unit(name: str) -> tuple[str, str]:
    """The plain name of the quantity, and its unit, which may be empty."""
    match = re.fullmatch(_BRACKETED, name) or re.fullmatch(_SUFFIXED, plain(name))
    if not match:
        return plain(name), ""
    unit = plain(match[2]).replace("_per_", "_").replace("^", "").replace("mps", "m_s")
    return plain(match[1]), re.sub("^(?:°|deg)_?(?=[cf]$)", "", unit).replace("°", "deg")


def are_placeholders(names: Sequence[str]) -> bool:
    return all(re.fullmatch(_PLACEHOLDER, bare(name)) for name in names)


def pairs_by_name(given: Sequence[str], wanted: Sequence[str]) -> dict[int, int]:
    """For each place in `wanted` whose name is in `given`, its place there.

    Spelling, and a unit that only one side states, do not matter unless they tell names apart.
    """
    pairs: dict[int, int] = {}
    keys: list[Callable[[str], str]] = [str, plain, bare, lambda name: split_unit(name)[0]]
    for key in keys:
        taken = set(pairs.values())
        ours = {index: key(name) for index, name in enumerate(given) if index not in taken}
        theirs = {place: key(name) for place, name in enumerate(wanted) if place not in pairs}
        for place, name in theirs.items():
            found = [index for index, other in ours.items() if other == name]
            if len(found) == 1 == list(theirs.values()).count(name):
                pairs[place] = found[0]
    return pairs


def completed(pairs: dict[int, int], count: int) -> list[int]:
    """An order with those pairs, in which the others keep their sequence."""
    rest = iter(sorted(set(range(count)) - set(pairs.values())))
    return [pairs[place] if place in pairs else next(rest) for place in range(count)]


def order_by_name(
    given: Sequence[str], wanted: Sequence[str], owners: tuple[str, str]
) -> tuple[list[int], bool]:
    """The places in `given` that put it in the order of `wanted`, and whether that is certain.

    It is certain if a side has no names, or if the shared names leave one pair at most.
    """
    if are_placeholders(given) or are_placeholders(wanted):
        return list(range(len(given))), True
    pairs = pairs_by_name(given, wanted)
    for place, index in pairs.items():
        units = split_unit(given[index])[1], split_unit(wanted[place])[1]
        if all(units) and units[0] != units[1]:
            raise InputError(
                f"{owners[0]} has '{given[index]}' where {owners[1]} has '{wanted[place]}'. "
                "Give both the same unit."
            )
    arrays = not pairs and (_is_array(given) or _is_array(wanted))
    return completed(pairs, len(given)), arrays or len(pairs) >= len(given) - 1


def certain_order(
    given: Sequence[str], wanted: Sequence[str], owners: tuple[str, str]
) -> list[int]:
    order, certain = order_by_name(given, wanted, owners)
    if not certain:
        raise InputError(
            f"{owners[0]} has {listed(given)}, and {owners[1]} has {listed(wanted)}, so it is "
            "unclear which is which. Give both the same names. Under `log:` in a task file, "
            "`observations: {NAME: COLUMN, ...}` names a log's sensors."
        )
    return order


def require_controls_in_order(
    ours: Sequence[str], theirs: Sequence[str], owners: tuple[str, str]
) -> None:
    """Controls are paired by their places, so their names must not say otherwise."""
    order = order_by_name(ours, theirs, owners)[0] if len(ours) == len(theirs) else []
    if order != sorted(order):
        raise InputError(
            f"The controls are in two orders: {owners[0]} has {listed(ours)}, and {owners[1]} has "
            f"{listed(theirs)}. List them in one order."
        )


def _is_array(names: Sequence[str]) -> bool:
    """Whether these are one array's numbered columns, which say nothing of what each holds."""
    stem = names[0].removesuffix("_0")
    return list(names) == [f"{stem}_{index}" for index in range(len(names))]
