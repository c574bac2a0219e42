"""A saved ranking. Its probe is in the journal beside it."""

from pathlib import Path

import pandas as pd

from distrl.store.files import write_whole, writing_to
from distrl.store.manifests import RankingManifest, encode_manifest, read_manifest
from distrl.store.runs import write_tables

RANKING = "ranking.json"


def write_ranking(folder: Path, target: str | None, measure: str, table: pd.DataFrame) -> None:
    manifest = RankingManifest(
        target=target,
        measure=measure,
        ranking=[
            {str(key): value for key, value in row.items()} for row in table.to_dict("records")
        ],
        warnings=table.attrs["warnings"],
    )
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        write_tables(folder, {"ranking": table})
        write_whole(folder / RANKING, encode_manifest(manifest))


def read_ranking(folder: Path) -> RankingManifest:
    return read_manifest(RankingManifest, folder / RANKING)
