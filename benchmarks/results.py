"""The measured rows, and the ways in which tables state them."""

import numpy as np
import pandas as pd
from scipy import stats


class Unmeasured(Exception):
    """The present code has no such rows."""


class Results:
    def __init__(self, records):
        self._rows = [row for record in records for row in record["rows"]]

    def __call__(self, kind, **where):
        """The rows of that kind that have those values."""
        wanted = ({"table": kind} | where).items()
        rows = [row for row in self._rows if all(row.get(k) == v for k, v in wanted)]
        return some(
            pd.DataFrame({k: np.nan if v is None else v for k, v in r.items()} for r in rows)
        )

    def one(self, kind, **where):
        return self(kind, **where).to_dict("records")[0]


def some(rows):
    if not len(rows):
        raise Unmeasured
    return rows


def spread(values, form=".2f", worst=min):
    """The mean, and the worst of several in brackets."""
    if not len(values := values.dropna()):
        return "-"
    return f"{values.mean():{form}}" + f" ({worst(values):{form}})" * (len(values) > 1)


def count(flags):
    return f"{flags.sum()} of {len(flags)}"


def lead(differences):
    """The mean as text, with a 95% Student's t interval; and the interval's lower end."""
    mean = some(differences).mean()
    if len(differences) < 2:
        return f"{mean:+.2f}", -np.inf
    half = stats.t.ppf(0.975, len(differences) - 1) * differences.sem()
    return f"{mean:+.2f} [{mean - half:+.2f}, {mean + half:+.2f}]", mean - half


def by(rows, keys, cells):
    """A table with a line for each group of rows: its keys, and then the `cells` of its rows."""
    groups = rows.groupby(keys, sort=False)
    return pd.DataFrame(dict(zip(keys, key, strict=True)) | cells(own) for key, own in groups)
