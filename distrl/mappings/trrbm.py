"""The three-way RBM with a full weight tensor, as a mapping."""

from distrl.mappings.ftrrbm import FTrRBM


class TrRBM(FTrRBM):
    factored = False
