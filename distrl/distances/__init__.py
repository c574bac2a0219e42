"""How far a target is from a source. To add a measure, write a module and add a row."""

MEASURES = {
    "drbdist": "distrl.distances.drbdist:DRBDist",
    "drbdist-published": "distrl.distances.drbdist_published:PublishedDRBDist",
    "rbdist": "distrl.distances.rbdist:RBDist",
    "dynamics": "distrl.distances.dynamics:DynamicsResidual",
    "gromov-wasserstein": "distrl.distances.gromov_wasserstein:GromovWasserstein",
    "bisimulation": "distrl.distances.bisimulation:Bisimulation",
}
