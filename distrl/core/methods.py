"""The methods that `--measure`, `--mapping` and `--learner` name. To add one, add a row."""

from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

from distrl.core.errors import InputError, did_you_mean

MEASURES = {
    "drbdist": "distrl.ranking.drbdist:DRBDist",
    "drbdist-published": "distrl.thesis.measures.drbdist_published:PublishedDRBDist",
    "rbdist": "distrl.thesis.measures.rbdist:RBDist",
    "dynamics": "distrl.thesis.measures.dynamics:DynamicsResidual",
    "gromov-wasserstein": "distrl.thesis.measures.gromov_wasserstein:GromovWasserstein",
    "bisimulation": "distrl.thesis.measures.bisimulation:Bisimulation",
}
MAPPINGS = {
    "ftrrbm": "distrl.alignment.seeding:FTrRBM",
    "ftrrbm-published": "distrl.thesis.mappings.ftrrbm_published:PublishedFTrRBM",
    "trrbm": "distrl.thesis.mappings.trrbm:TrRBM",
    "sparse-coding": "distrl.thesis.mappings.sparse_coding:SparseCoding",
    "common-subspace": "distrl.thesis.mappings.common_subspace:CommonSubspace",
    "affine": "distrl.thesis.mappings.affine:Affine",
}
LEARNERS = {
    "lspi": "distrl.thesis.learners.lspi:LSPI",
    "fqi": "distrl.thesis.learners.fqi:FQI",
    "sarsa": "distrl.thesis.learners.sarsa:Sarsa",
    "fvi": "distrl.thesis.learners.fvi:FVI",
}
# These choose among the learners that train in the machine.
AUTO, ACTOR_CRITIC, NFQ = OWN_LEARNERS = "auto", "actor-critic", "nfq"


def choose_method(
    option: str, choice: object, table: Mapping[str, str], protocol: type, words: Sequence[str] = ()
) -> Any:
    """The method that `choice` stands for, checked against `protocol`.

    `choice` is a name in `table`, `package.module:Name`, a class or an instance. One of `words` is
    returned as it is.
    """
    if isinstance(choice, str) and choice in words:
        return choice
    if isinstance(choice, type):
        choice = choice()
    if isinstance(choice, str):
        if choice not in table and ":" not in choice:
            raise InputError(
                f"There is no {option} named '{choice}'.{did_you_mean(choice, [*words, *table])} "
                f"Choose from {', '.join([*words, *table])}, or give package.module:Name."
            )
        try:
            found = resolve_name(table.get(choice, choice))
            choice = found() if isinstance(found, type) else found
        except (ImportError, AttributeError, ValueError, TypeError) as error:
            raise InputError(f"The {option} '{choice}' could not be built: {error}.") from error
    if not isinstance(choice, protocol):
        raise InputError(f"{choice!r} does not have the methods of distrl.{protocol.__name__}.")
    return choice


def method_name(method: object, table: Mapping[str, str]) -> str:
    """The name under which a run records `method`."""
    if isinstance(method, str):
        return method
    path = f"{type(method).__module__}:{type(method).__qualname__}"
    return next((name for name, known in table.items() if known == path), path)
