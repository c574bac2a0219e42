"""Open a log of any supported kind."""

import zipfile
from pathlib import Path

from distrl.core.errors import InputError
from distrl.logs.array_tables import read_npz, read_parquet
from distrl.logs.csv_table import read_csv
from distrl.logs.log import MAX_BYTES, Log, LogSpec
from distrl.logs.minari_data import data_folder, read_minari
from distrl.logs.steps import log_from_table

_READERS = {".csv": read_csv, ".tsv": read_csv, ".parquet": read_parquet, ".npz": read_npz}


def is_log(path: Path) -> bool:
    return path.suffix.lower() in _READERS or data_folder(path) is not None


def read_log(path: Path, spec: LogSpec | None = None) -> Log:
    spec = spec or LogSpec()
    if not is_log(path):
        raise InputError(
            f"{path} is not a Parquet, CSV or NPZ file, nor a Minari dataset's folder."
        )
    try:
        if path.is_dir():
            return read_minari(path, path.absolute().name)
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes.")
        return log_from_table(_READERS[path.suffix.lower()](path, spec), spec, path.stem, str(path))
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read: {cause}.") from error
