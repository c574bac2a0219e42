"""`distrl export`: a run's policy or samples, in forms that do not need distrl."""

import ast
import inspect
import pprint
import tempfile
from pathlib import Path

import pandas as pd

from distrl.core import codec
from distrl.core.arrays import Array
from distrl.core.errors import InputError
from distrl.envs.spaces import Spaces
from distrl.logs.minari_data import write_minari
from distrl.policies.actors import Actor, ContinuousActor, MenuActor
from distrl.store.files import write_whole, writing_to
from distrl.store.runs import read_policy, read_table
from distrl.store.steps import table_steps

_HEADER = '''"""A policy exported by distrl. It needs NumPy alone.

    action = policy(observation)
    actions, _ = predict(observations)    # Stable-Baselines3's convention
"""
'''
_POLICY = """
MATRIX, OFFSET = np.array(MATRIX), np.array(OFFSET)
LAYERS = [(np.array(weights, dtype), np.array(bias, dtype)) for weights, bias, dtype in LAYERS]


def policy(observation):
    vector = np.asarray_chkfinite(flatten(SPACES["observation_space"], observation))
    activity = (vector @ MATRIX + OFFSET).astype(np.float32)
    for weights, bias in LAYERS[:-1]:
        activity = (activity @ weights + bias).astype(weights.dtype)
        if RADIAL:
            activity = np.exp(activity - activity.max())
            activity /= activity.sum()
        else:
            activity = np.maximum(activity, 0)
    outputs = activity @ LAYERS[-1][0] + LAYERS[-1][1]
    return action_from(SPACES["action_space"], iter(decode(outputs)))


def predict(observation, state=None, episode_start=None, deterministic=True):
    return predict_with(policy, SPACES, observation), state
"""


def export(folder: Path, file: Path) -> None:
    actor, spaces = read_policy(folder)
    if (suffix := file.suffix.lower()) not in (".py", ".parquet", ".minari", ""):
        raise InputError(
            f"The name {file.name} does not say what to export. End it in .py for the policy or in "
            ".parquet for the samples, or give a folder with no suffix for a Minari dataset."
        )
    if file.exists() and not (file.is_dir() and not suffix and not any(file.iterdir())):
        raise InputError(f"{file} already exists. Remove it, or choose another name.")
    with writing_to(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        if suffix == ".py":
            write_whole(file, policy_module(actor, spaces).encode())
        elif suffix == ".parquet":
            write_whole(file, _samples(folder).to_parquet(index=False))
        else:
            table = _samples(folder)
            with tempfile.TemporaryDirectory(dir=file.parent, prefix=".export") as scratch:
                (whole := Path(scratch, "dataset")).mkdir()
                write_minari(
                    whole, file.stem, spaces, table_steps(table), int(table["transferred"].sum())
                )
                whole.replace(file)


def policy_module(actor: Actor, spaces: Spaces) -> str:
    network, (decoding, decoder) = actor.network, _decoder(actor)
    layers = zip(network.weights, network.biases, strict=True)
    constants = {
        "SPACES": spaces.description,
        **{name: array.tolist() for name, array in decoding.items()},
        "MATRIX": network.frame.matrix.tolist(),
        "OFFSET": network.frame.offset.tolist(),
        "LAYERS": [(w.tolist(), b.tolist(), str(w.dtype)) for w, b in layers],
        "RADIAL": network.radial,
    }
    source = inspect.getsource(codec)
    plumbing = source.splitlines()[ast.parse(source).body[0].end_lineno :]
    data = [f"{name} = {pprint.pformat(value, compact=True)}" for name, value in constants.items()]
    return "\n".join(
        [
            _HEADER.rstrip(),
            *plumbing,
            "",
            "",
            *data,
            f"\n\ndef decode(outputs):\n    return {decoder}\n",
            _POLICY,
        ]
    )


def _decoder(actor: Actor) -> tuple[dict[str, Array], str]:
    """The constants and the expression that turn the network's outputs into an action vector."""
    if isinstance(actor, MenuActor):
        return {"MENU": actor.menu}, "MENU[outputs.argmax()]"
    assert isinstance(actor, ContinuousActor)
    readout = actor.readout
    constants = {
        "READOUT": readout.matrix,
        "CENTRE": readout.offset,
        "LOW": actor.low,
        "HIGH": actor.high,
    }
    return constants, "np.clip(np.tanh(outputs) @ np.array(READOUT) + CENTRE, LOW, HIGH)"


def _samples(folder: Path) -> pd.DataFrame:
    real = read_table(folder, "steps").assign(transferred=False, source=None)
    transferred = read_table(folder, "transferred").assign(transferred=True)
    transferred["episode"] = real["episode"].max() + 1 + pd.RangeIndex(len(transferred))
    return pd.concat([real, transferred], ignore_index=True)
