"""Minari datasets, read and written through Minari itself."""

import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Dict, Tuple
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from distrl.core.arrays import LARGEST_VALUE
from distrl.core.errors import InputError
from distrl.core.extras import import_extra
from distrl.core.key_names import key_names
from distrl.core.transitions import Transitions
from distrl.envs.spaces import Spaces
from distrl.logs.log import MAX_ROWS, Log

_SPACES = "observation_space", "action_space"


def data_folder(path: Path) -> Path | None:
    return next((p for p in (path / "data", path) if os.access(p / "metadata.json", os.F_OK)), None)


def _minari(module: str) -> Any:
    return import_extra(module, "minari", "A Minari dataset")


def _in_saved_order(space: Any, saved: dict[str, Any]) -> Any:
    """The space with each Dict's keys in the saved order, since Minari sorts them as it reads."""
    if isinstance(space, Dict):
        return Dict([(k, _in_saved_order(space[k], v)) for k, v in saved["subspaces"].items()])
    if isinstance(space, Tuple):
        return Tuple(map(_in_saved_order, space, saved["subspaces"]))
    return space


def read_minari(path: Path, name: str) -> Log:
    folder = data_folder(path) or path
    saved = json.loads((folder / "metadata.json").read_bytes())
    for key in _SPACES:
        # Minari would build the environment that the metadata names, and so run its code.
        if not (isinstance(saved, dict) and isinstance(saved.get(key), str)):
            raise InputError(
                f"The metadata of {path} has no {key}, and distrl does not run a dataset's "
                "environment to find it. If you trust the dataset, save it again with Minari."
            )
    dataset = _minari("minari").MinariDataset(folder)
    if not 0 < dataset.total_steps <= MAX_ROWS:
        raise InputError(f"{path} must have from 1 to {MAX_ROWS:,} steps.")
    spaces = Spaces(*(_in_saved_order(getattr(dataset, k), json.loads(saved[k])) for k in _SPACES))
    parts = []
    observed, acted = batch_space(spaces.observation_space), batch_space(spaces.action_space)
    for episode in dataset.iterate_episodes():
        if np.any((episode.infos or {}).get("transferred")):
            continue
        seen = np.array([spaces.flatten(row) for row in iterate(observed, episode.observations)])
        actions = np.array([spaces.action_values(row) for row in iterate(acted, episode.actions)])
        if not all(
            (np.abs(part) <= LARGEST_VALUE).all() for part in (seen, actions, episode.rewards)
        ):
            raise InputError(
                f"Episode {episode.id} of {path} holds NaN, or a value past {LARGEST_VALUE:g}."
            )
        terminated = np.array(episode.terminations, bool)
        last = np.arange(len(actions)) == len(actions) - 1
        rewards = np.array(episode.rewards, float)
        parts.append(
            Transitions(seen[:-1], actions, rewards, seen[1:], terminated, last & ~terminated)
        )
    # distrl's own exports record the names and the step.
    names = key_names(spaces.description["observation_space"]) or saved.get("sensor_names")
    names = names or [f"obs_{index}" for index in range(spaces.sensors)]
    steps = Transitions.concatenate(parts)
    return Log(name, str(path), steps, spaces, names, [], step_length=saved.get("step_seconds"))


def write_minari(
    path: Path, name: str, spaces: Spaces, steps: Transitions, transferred: int
) -> None:
    """Write a Minari dataset. Its `infos` mark the last `transferred` steps as transferred."""
    buffer = _minari("minari.data_collector").EpisodeBuffer
    storage = _minari("minari.dataset.minari_storage").MinariStorage.new(
        (path / "data").absolute(), spaces.observation_space, spaces.action_space
    )

    def stacked(space: Any, rows: list[Any]) -> Any:
        empty: Any = create_empty_array(space, len(rows))
        return concatenate(space, rows, empty)

    episodes = []
    for first, episode in steps.episodes():
        seen = [*episode.observations, episode.next_observations[-1]]
        episodes.append(
            buffer(
                observations=stacked(spaces.observation_space, list(map(spaces.observation, seen))),
                actions=stacked(spaces.action_space, list(map(spaces.action, episode.actions))),
                rewards=episode.rewards,
                terminations=episode.terminated,
                truncations=episode.truncated,
                infos={"transferred": np.full(len(seen), first >= len(steps) - transferred)},
            )
        )
    storage.update_episodes(episodes)
    label = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-") or "samples"
    versioned = label if re.search(r"-v\d+$", label) else f"{label}-v0"
    storage.update_metadata(
        {"dataset_id": f"distrl/{versioned}", "minari_version": _minari("minari").__version__}
    )
