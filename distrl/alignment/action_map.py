"""How a target's actions stand for a source's."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from distrl.core.actions import ActionSet
from distrl.core.affine import Affine, InvertibleAffine, standardising
from distrl.core.arrays import Array
from distrl.core.regression import with_constant
from distrl.policies.actors import Actor, ContinuousActor, DiscreteActor

# Breaks ties between target actions that stand for the same source action.
_TIE_BREAK = 1e-4


@dataclass(frozen=True)
class ActionMap:
    """From a source's actions to a target's.

    Attributes:
        rows: for each of the target's discretised actions, the source's that acts most like it.
        mismatch: how far each of those is from an exact match.
        transform: where both tasks' controls are continuous, the affine map that is used instead.
    """

    source: ActionSet
    target: ActionSet
    rows: Array
    mismatch: Array
    transform: InvertibleAffine | None

    @classmethod
    def by_effect(
        cls, source: ActionSet, target: ActionSet, pushes: Array, source_pushes: Array
    ) -> "ActionMap":
        """Match actions that do the same. `pushes` has the effect of each of the target's
        discretised actions, and `source_pushes` that of the source's, in the same terms."""
        distances = np.linalg.norm(pushes[:, None] - source_pushes, axis=-1)
        rows = distances.argmin(1)
        # As many actions that push in several directions are taken to be the same ones, reordered.
        if len(pushes) == len(source_pushes) and np.linalg.matrix_rank(pushes) > 1:
            rows = linear_sum_assignment(distances**2)[1]
        transform = None
        if source.continuous and target.continuous:
            ours = np.linalg.lstsq(target.discretised_features, pushes)[0]
            theirs = np.linalg.lstsq(source.discretised_features, source_pushes)[0]
            transform = _between_ranges(source, target, _pairing(theirs @ np.linalg.pinv(ours)))
        return cls(source, target, rows, distances[np.arange(len(rows)), rows], transform)

    @classmethod
    def in_order(cls, source: ActionSet, target: ActionSet, same_units: bool) -> "ActionMap":
        """Each control stands for the one in its place: at the same value if they have the
        `same_units`, and otherwise at the same share of its range."""
        rows = source.nearest(target.menu) if same_units else np.arange(len(target))
        transform, identity = None, np.eye(len(source.controls))
        if source.continuous and target.continuous:
            unchanged = InvertibleAffine.of(Affine.linear(identity))
            transform = unchanged if same_units else _between_ranges(source, target, identity)
        return cls(source, target, rows, np.zeros(len(rows)), transform)

    @classmethod
    def paired(cls, source: ActionSet, target: ActionSet, signs: Array) -> "ActionMap":
        """For continuous controls. `signs` is (source's, target's), with 1 or -1 for each pair."""
        transform = _between_ranges(source, target, signs)
        rows = source.nearest(transform.inverse(target.menu))
        return cls(source, target, rows, np.zeros(len(rows)), transform)

    def to_source(self, actions: Array) -> Array:
        if self.transform:
            return self.transform.inverse(actions).clip(*self.source.bounds)
        return self.source.menu[self.rows[self.target.nearest(actions)]]

    def to_target(self, actions: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """A target action for each of the source's, and a mask of those that really have one."""
        if self.transform:
            return self.transform(actions).clip(*self.target.bounds), np.ones(len(actions), bool)
        fitting = self.rows == self.source.nearest(actions)[:, None]
        choices = (fitting * rng.uniform(1, 2, fitting.shape)).argmax(1)
        return self.target.menu[choices], fitting.any(1)

    @property
    def features(self) -> Affine:
        """From the features of a target's action to those of the source's."""
        if self.transform:
            to_source = self.target.from_features.then(self.transform.inverse)
            return to_source.then(standardising(np.array(self.source.bounds)))
        theirs = self.source.discretised_features[self.rows]
        fit = np.linalg.lstsq(with_constant(self.target.discretised_features), theirs)[0]
        return Affine(fit[:-1], fit[-1])

    def carry(self, actor: Actor) -> Actor:
        """The source's actor, giving the target's actions."""
        network, wanted = actor.network, self.source.menu[self.rows]
        if isinstance(actor, ContinuousActor):
            if self.transform:
                low, high = self.target.bounds
                return replace(
                    actor, readout=actor.readout.then(self.transform), low=low, high=high
                )
            # The nearest of the wanted actions has the largest 2 u·w - |w|².
            outputs = InvertibleAffine.of(actor.readout).inverse(wanted)
            scores = Affine(2 * outputs.T, -(outputs**2).sum(1))
        else:
            assert isinstance(actor, DiscreteActor)
            if self.transform:
                return DiscreteActor(
                    network, self.transform(actor.discretised_actions).clip(*self.target.bounds)
                )
            apart = self.source.features(actor.discretised_actions)[:, None] - self.source.features(
                wanted
            )
            scores = Affine.linear(
                np.eye(len(actor.discretised_actions))[:, (apart**2).sum(2).argmin(0)]
            )
        untied = Affine(scores.matrix, scores.offset - _TIE_BREAK * self.mismatch)
        return DiscreteActor(network.before(untied), self.target.menu)


def _pairing(gains: Array) -> Array:
    """As many controls are taken to be the same ones, reordered or reversed. Otherwise only the
    directions are kept, so that a weak motor's full push still stands for a full push."""
    if gains.shape[0] != gains.shape[1]:
        left, _, right = np.linalg.svd(gains, full_matrices=False)
        return left @ right
    chosen = np.eye(len(gains))[linear_sum_assignment(-np.abs(gains))[1]]
    return chosen * np.where(gains < 0, -1, 1)


def _between_ranges(source: ActionSet, target: ActionSet, matrix: Array) -> InvertibleAffine:
    """The map of raw actions that applies `matrix` to controls that run from -1 to 1."""
    theirs, ours = (standardising(np.array(each.bounds)) for each in (source, target))
    return InvertibleAffine.of(theirs.then(Affine.linear(matrix)).then(ours.inverse))
