"""`distrl export`: a policy, or a run's samples, in forms that do not need distrl."""

import json
import tempfile
from pathlib import Path

import pandas as pd

from distrl.core.errors import InputError
from distrl.exports.c_file import c_file
from distrl.exports.labels import Labels
from distrl.exports.python_file import python_file
from distrl.logs.minari_data import write_minari
from distrl.policies.program import program_of
from distrl.store.files import write_whole, writing_to
from distrl.store.policies import StoredPolicy
from distrl.store.runs import RUN, read_summary, read_table
from distrl.store.steps import table_steps

_POLICIES, _SAMPLES = (".py", ".c", ".onnx"), (".parquet", ".minari", "")


def export(stored: StoredPolicy, file: Path) -> None:
    suffix, of_run = file.suffix.lower(), (stored.path / RUN).exists()
    if suffix not in _POLICIES + _SAMPLES:
        raise InputError(
            f"The name {file.name} does not say what to export. End it in .py, .c or .onnx for the "
            "policy or in .parquet for the samples, or give a folder with no suffix for a Minari "
            "dataset."
        )
    if suffix in _SAMPLES and not of_run:
        raise InputError("A library entry exports only the policy. Use .py, .c or .onnx.")
    if suffix in _POLICIES and of_run and read_summary(stored.path)["chosen_kind"] == "baseline":
        raise InputError(
            f"The verdict of {stored.path} is to keep your baseline, so there is no new policy to "
            "export."
        )
    if suffix in (".c", ".onnx") and stored.filtered:
        raise InputError(
            f"The policy of {stored.path} was learned behind an action_filter, which a {suffix} "
            "file cannot hold. Export it as .py, and set policy.action_filter to that function."
        )
    if file.exists() and not (file.is_dir() and not suffix and not any(file.iterdir())):
        raise InputError(f"{file} already exists. Remove it, or choose another name.")
    with writing_to(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        if suffix in _POLICIES:
            write_whole(file, _policy(stored, file))
        elif suffix == ".parquet":
            write_whole(file, _samples(stored).to_parquet(index=False))
        else:
            _write_dataset(stored, file)


def _policy(stored: StoredPolicy, file: Path) -> bytes:
    program = program_of(stored.actor, stored.spaces, stored.max_change, **stored.learned())
    labels = Labels.of(stored)
    if file.suffix.lower() == ".py":
        return python_file(program, labels).encode()
    if file.suffix.lower() == ".c":
        return c_file(program, file.stem, labels).encode()
    from distrl.exports.onnx_file import onnx_file

    return onnx_file(program, labels)


def _samples(stored: StoredPolicy) -> pd.DataFrame:
    """Its `attrs`, which Parquet keeps, hold the sensors' names and the length of a step."""
    real = read_table(stored.path, "steps").assign(transferred=False, source=None)
    transferred = read_table(stored.path, "transferred").assign(transferred=True)
    transferred["episode"] = real["episode"].max() + 1 + pd.RangeIndex(len(transferred))
    table, seconds = pd.concat([real, transferred], ignore_index=True), stored.task.step_seconds
    if seconds:
        table["time"] = table.groupby("episode").cumcount() * seconds
    table.attrs = {"sensor_names": stored.task.sensor_names, "step_seconds": seconds}
    return table


def _write_dataset(stored: StoredPolicy, folder: Path) -> None:
    table = _samples(stored)
    steps, transferred = table_steps(table), int(table["transferred"].sum())
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".export") as scratch:
        (whole := Path(scratch, "dataset")).mkdir()
        write_minari(whole, folder.stem, stored.spaces, steps, transferred)
        metadata = whole / "data" / "metadata.json"
        metadata.write_text(json.dumps(json.loads(metadata.read_bytes()) | table.attrs))
        whole.replace(folder)
