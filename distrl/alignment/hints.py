"""What names, and the user's `known_pairs`, say about which sensors and controls correspond."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from distrl.core.arrays import Array
from distrl.core.errors import InputError, did_you_mean
from distrl.core.privileges import Outline
from distrl.core.settings import Settings

MOST_SENSORS = 64
# Beside an agreement of some ten for each node: a name is a strong hint, and the user is obeyed.
_NAMED, _KNOWN = 5.0, 1e7


def node_names(sensor_names: Sequence[str], controls: int) -> list[str]:
    return [*sensor_names, *(f"action_{index}" for index in range(controls))]


def known_places(
    known: Mapping[str, str], ours: Sequence[str], theirs: Sequence[str]
) -> list[tuple[bool, int, int]]:
    """Whether each pair is reversed, and its two nodes. A source must have them all."""
    places = []
    for name, partner in known.items():
        turned = partner not in theirs and partner.startswith("-")
        if name not in ours or partner[turned:] not in theirs:
            return []
        places.append((turned, ours.index(name), theirs.index(partner[turned:])))
    return places


def hints(known: Mapping[str, str], ours: Sequence[str], theirs: Sequence[str]) -> Array:
    """For `Matcher`. A name that only numbers a sensor or a control says nothing."""

    def plain(name: str) -> str:
        return "".join(filter(str.isalnum, name.casefold()))

    same = np.equal.outer([plain(name) for name in ours], [plain(name) for name in theirs])
    same[[bool(re.fullmatch(r"(obs|action)\d+|", plain(name))) for name in ours]] = False
    bonus = np.pad(_NAMED * np.array([same, same]), ((0, 0), (0, 1), (0, 1)))
    for turned, row, column in known_places(known, ours, theirs):
        bonus[int(turned), row, column] = _KNOWN
    return bonus


def check_known_pairs(target: Outline, sources: Sequence[Outline], settings: Settings) -> None:
    if not (known := settings.known_pairs):
        return
    if len(target.sensor_names) > MOST_SENSORS:
        raise InputError(f"known_pairs is for tasks of at most {MOST_SENSORS} sensors.")
    ours = node_names(target.sensor_names, len(target.action_set.controls))
    for name in known.keys() - set(ours):
        raise InputError(
            f"known_pairs names '{name}', which is no sensor or control of '{target.name}'."
            f"{did_you_mean(name, ours)}"
        )
    for source in sources:
        theirs = node_names(source.sensor_names, len(source.action_set.controls))
        continuous = target.action_set.continuous and source.action_set.continuous
        if continuous and (places := known_places(known, ours, theirs)):
            sensors = len(target.sensor_names), len(source.sensor_names)
            if any((row < sensors[0]) != (column < sensors[1]) for _, row, column in places):
                raise InputError(
                    "known_pairs pairs a sensor with a control. Pair sensors with sensors, and "
                    "controls with controls."
                )
            if len({column for *_, column in places}) < len(places):
                raise InputError("known_pairs gives one of the source's names to two partners.")
            return
    raise InputError(
        f"known_pairs fits no source. One must have all of {', '.join(known.values())}, and both "
        "it and the target must have continuous controls."
    )
