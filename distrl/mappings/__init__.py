"""Turning a source's samples into a target's. To add a mapping, write a module and add a row."""

MAPPINGS = {
    "ftrrbm": "distrl.mappings.ftrrbm:FTrRBM",
    "affine": "distrl.mappings.affine:Affine",
}
