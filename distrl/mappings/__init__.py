"""Turning a source's samples into a target's. To add a mapping, write a module and add a row."""

MAPPINGS = {
    "ftrrbm": "distrl.mappings.ftrrbm:FTrRBM",
    "ftrrbm-published": "distrl.mappings.ftrrbm_published:PublishedFTrRBM",
    "trrbm": "distrl.mappings.trrbm:TrRBM",
    "sparse-coding": "distrl.mappings.sparse_coding:SparseCoding",
    "common-subspace": "distrl.mappings.common_subspace:CommonSubspace",
    "affine": "distrl.mappings.affine:Affine",
}
