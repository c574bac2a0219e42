"""CSV as spreadsheets and scripts save it."""

import csv
from itertools import islice
from pathlib import Path

import pandas as pd

from distrl.core.errors import InputError
from distrl.logs.columns import FLAG_WORDS, find_columns, is_header
from distrl.logs.log import MAX_ROWS, LogSpec

_LINES_ABOVE_HEADER = 50
_LONGEST_LINE = 100_000
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|infinity|nan)"
_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"


def read_csv(path: Path, spec: LogSpec) -> pd.DataFrame:
    """The columns that play a part, as numbers, indexed by line."""
    try:
        skipped, delimiter = _find_header(path, spec)
        cells = pd.read_csv(
            path,
            sep=delimiter,
            header=None,
            skiprows=skipped,
            nrows=MAX_ROWS + 2,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            encoding="utf-8-sig",
        )
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    except (pd.errors.ParserError, csv.Error) as error:
        cause = str(error).rpartition("error: ")[2].strip()
        raise InputError(f"{path} is ragged: {cause}. Give every row the same cells.") from error
    cells = cells.apply(lambda column: column.str.strip())
    cells = cells.set_axis(_names(list(cells.iloc[0])), axis=1).set_axis(cells.index + skipped + 1)[
        1:
    ]
    parts = find_columns(list(cells.columns), spec, str(path))
    used = list(dict.fromkeys(name for names in parts.values() for name in names))
    cells = cells.loc[(cells != "").any(axis=1), used].rename_axis("line")
    numeric = cells.drop(columns=parts["episode"])
    commas = _has_decimal_commas(numeric, delimiter, path)
    return cells.assign(**{name: _numbers(numeric[name], commas, path) for name in numeric.columns})


def _names(cells: list[str]) -> list[str]:
    """NumPy's `savetxt` writes the header as a comment."""
    return [cell.lstrip("# ") for cell in cells[:1]] + cells[1:]


def _find_header(path: Path, spec: LogSpec) -> tuple[int, str]:
    with path.open(encoding="utf-8-sig") as file:
        lines = list(islice(iter(lambda: file.readline(_LONGEST_LINE), ""), _LINES_ABOVE_HEADER))
    rows = [
        (
            next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []),
            number,
            delimiter,
        )
        for number, line in enumerate(lines)
        for delimiter in ",;\t|"
    ]
    if not any(cells for cells, _, _ in rows):
        raise InputError(f"{path} is empty.")
    # Where no line names the parts, the widest is taken, and the message lists what it has.
    headers = [row for row in rows if is_header(_names(row[0]), spec)]
    return (headers[0] if headers else max(rows, key=lambda row: len(row[0])))[1:]


def _has_decimal_commas(cells: pd.DataFrame, delimiter: str, path: Path) -> bool:
    def holding(mark: str) -> pd.Series:
        return pd.concat([c[c.str.contains(mark, regex=False)] for _, c in cells.items()])

    if (commas := holding(",")).empty:
        return False
    if not (points := holding(".")).empty:
        raise InputError(
            f"{path} has both '{commas.iloc[0]}' (line {commas.index[0]}) and '{points.iloc[0]}' "
            f"(line {points.index[0]}), so its decimal mark is unclear. Save it with one decimal "
            "mark and no thousands separators."
        )
    if delimiter != ";" and commas.str.fullmatch(_THOUSANDS).all():
        raise InputError(
            f"In {path}, line {commas.index[0]}, the comma in '{commas.iloc[0]}' may mark decimals "
            "or thousands. Save it with decimal points and no thousands separators."
        )
    return True


def _numbers(cells: pd.Series, commas: bool, path: Path) -> pd.Series:
    text = cells.str.lower().str.replace("\N{MINUS SIGN}", "-").replace(FLAG_WORDS)
    text = text.str.replace(",", ".") if commas else text
    if not (valid := text.str.fullmatch(_NUMBER)).all():
        line = int(valid.index[~valid][0])
        fault = (
            f"has '{cells[line]}', not a number," if cells[line] else "is ragged: it has nothing"
        )
        raise InputError(
            f"{path}, line {line}, {fault} under '{cells.name}'. Mend or drop the row."
        )
    return text.astype("float64[pyarrow]").astype(float)
