"""Minari datasets, read and written through Minari itself."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from distrl.core.errors import InputError
from distrl.core.transitions import Transitions
from distrl.envs.spaces import Spaces
from distrl.logs.log import MAX_ROWS, Log


def data_folder(path: Path) -> Path | None:
    return next((p for p in (path / "data", path) if os.access(p / "metadata.json", os.F_OK)), None)


def _minari(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"Minari datasets need distrl's `minari` extra ({error}). In distrl's folder, run: "
            "pip install '.[minari]'"
        ) from error


def read_minari(path: Path, name: str) -> Log:
    dataset = _minari("minari").MinariDataset(data_folder(path))
    if not 0 < dataset.total_steps <= MAX_ROWS:
        raise InputError(f"{path} must have from 1 to {MAX_ROWS:,} steps.")
    spaces, parts = Spaces(dataset.observation_space, dataset.action_space), []
    observed, acted = batch_space(spaces.observation_space), batch_space(spaces.action_space)
    for episode in dataset.iterate_episodes():
        if np.any((episode.infos or {}).get("transferred")):
            continue
        seen = np.array([spaces.flatten(row) for row in iterate(observed, episode.observations)])
        actions = np.array([spaces.action_values(row) for row in iterate(acted, episode.actions)])
        if not all(np.isfinite(values).all() for values in (seen, actions, episode.rewards)):
            raise InputError(f"Episode {episode.id} of {path} holds NaN or infinity.")
        terminated = np.array(episode.terminations, bool)
        last = np.arange(len(actions)) == len(actions) - 1
        rewards = np.array(episode.rewards, float)
        parts.append(
            Transitions(seen[:-1], actions, rewards, seen[1:], terminated, last & ~terminated)
        )
    names = [f"obs_{index}" for index in range(spaces.sensors)]
    return Log(name, str(path), Transitions.concatenate(parts), spaces, names, [])


def write_minari(path: Path, spaces: Spaces, steps: Transitions, transferred: int) -> None:
    """The last `transferred` steps are marked so in their episodes' `infos`."""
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
    storage.update_metadata(
        {"dataset_id": "distrl/samples-v0", "minari_version": _minari("minari").__version__}
    )
