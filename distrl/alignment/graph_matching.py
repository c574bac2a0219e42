"""Pair the nodes of two task graphs, each with a sign, so that their edges agree.

A pairing is a (target nodes, source nodes) matrix with at most one 1 or -1 in a row or a column.
Finding the best is a quadratic assignment. It is sought by iterated local search: some pairs are
forgotten, and every node is assigned anew by its edges to those that remain.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement, product

import numpy as np
from scipy.optimize import linear_sum_assignment

from distrl.alignment.graph import CONTROL, REWARD, SENSOR, Graph
from distrl.core.arrays import Array

_BARRED = 1e6
_SETTLING, _CHANCE = 3, 2.0
# In growing a pairing: the weights of a pair's unlike profiles, and of edges that find no match.
_UNLIKE, _MISMATCH = 0.3, 0.35
_STRANGER = 0.3
_QUANTILES = np.array([0, 1, 2, 4])


class Matcher:
    """`hints` is added for each pair that is made: (2, target nodes, source nodes), for the same
    direction and for the opposite one."""

    def __init__(self, target: Graph, source: Graph, hints: Array | float) -> None:
        self._ours, self._theirs = (
            np.concatenate([graph.edges, graph.edges.mT], dtype=np.float32)
            for graph in (target, source)
        )
        leaning = np.multiply.outer([1, -1], target.skews @ source.skews.T)
        self._alone = hints + leaning + target.traits @ source.traits.T
        self._alone -= _BARRED * (target.kinds[:, None] != source.kinds)
        self._kinds, self._hinted = source.kinds, np.broadcast_to(hints, leaning.shape).any(0)
        # More reward is better in both tasks.
        self._alone[1, -1, -1] = -_BARRED
        self._joints = source.joints()
        self._unlike = ((_profile(target)[:, None] - _profile(source)) ** 2).sum(2)

    def agreement(self, pairing: Array) -> float:
        alone = self._alone[0][pairing > 0].sum() + self._alone[1][pairing < 0].sum()
        return float((pairing * self._support(pairing)).sum() / 2 + alone)

    def search(self, starts: int, rounds: int, rng: np.random.Generator) -> list[Array]:
        """The distinct pairings that so many starts lead to, the best first."""
        firsts = [begin(rng) for begin in (self._start, self._grown) for _ in range(4 * starts)]
        firsts.sort(key=self.agreement)
        found = [self._improved(first, rounds, rng) for first in firsts[-starts:]]
        distinct = {pairing.tobytes(): pairing for pairing in found}
        return sorted(distinct.values(), key=self.agreement, reverse=True)

    def settled(self, pairing: Array) -> Array:
        """Every node assigned anew by its edges to the others, a few times over."""
        for _ in range(_SETTLING):
            pairing = self._assigned(pairing)
        return pairing

    def mirrored(self, pairing: Array) -> Array:
        """Everything reversed, and then turned back where that agrees better. Edges alone cannot
        tell a task from its mirror image, except through the reward."""
        return self._assigned(pairing * np.append(-np.ones(pairing.shape[1] - 1), 1))

    def near(self, pairing: Array, count: int, rng: np.random.Generator) -> list[Array]:
        """Other pairings that agree well: one pair reversed, or some made anew."""
        columns = np.eye(pairing.shape[1])[:-1]
        single = [pairing * (1 - 2 * column) + 0.0 for column in columns]
        anew = [tried for _ in range(count) for tried in self._remade(pairing, rng)]
        distinct = {each.tobytes(): each for each in anew}.values()
        others = [*single, *sorted(distinct, key=self.agreement)[-count:]]
        return [self.pruned(each) for each in others if self.allows(each, pairing)]

    def with_joints_moved(self, pairing: Array) -> list[Array]:
        """The pairings with a whole joint reversed, or two exchanged. Similar joints have similar
        edges, and moving only a part of one makes any pairing worse."""
        moved = []
        for first, second in combinations_with_replacement(self._joints, 2):
            if first[0] == second[0] or len({*first, *second}) == 2 * len(first):
                for signs in product((1, -1), repeat=2):
                    moved.append(each := pairing.copy())
                    each[:, first] = signs[0] * pairing[:, second] + 0.0
                    each[:, second] = signs[1] * pairing[:, first] + 0.0
        return [self.pruned(self._completed(each)) for each in moved if self.allows(each, pairing)]

    def _completed(self, pairing: Array) -> Array:
        """With the nodes that have no partner assigned to each other."""
        taken = np.logical_or.outer(pairing.any(1), pairing.any(0))
        return pairing + self._assigned(pairing, -3 * _BARRED * taken) * ~taken + 0.0

    def pruned(self, pairing: Array) -> Array:
        """Without pairs of sensors whose edges have next to nothing in common, unless a hint
        made them. An assignment pairs a missing sensor with any that is left over."""
        ours = pairing.T @ self._ours @ pairing
        theirs = self._theirs * np.abs(pairing).sum(0)
        sizes = np.sqrt((ours**2).sum((0, 2)) * (theirs**2).sum((0, 2)))
        likeness = (ours * theirs).sum((0, 2)) / sizes.clip(1e-9)
        kept = (likeness > _STRANGER * np.median(likeness)) | (self._kinds != SENSOR)
        # Two constant sensors have no edges at all.
        kept |= ~ours.any((0, 2)) & ~theirs.any((0, 2))
        return pairing * (kept | self._hinted) + 0.0

    def allows(self, pairing: Array, allowed: Array) -> bool:
        """Whether it keeps to the kinds of node and to the user's pairs, as `allowed` does."""
        fits = pairing.shape == allowed.shape
        return fits and self.agreement(pairing) > self.agreement(allowed) - _BARRED / 2

    def _improved(self, pairing: Array, rounds: int, rng: np.random.Generator) -> Array:
        for _ in range(rounds):
            tried = max(self._remade(pairing, rng), key=self.agreement)
            pairing = max(pairing, tried, key=self.agreement)
        return pairing

    def _remade(self, pairing: Array, rng: np.random.Generator) -> Iterator[Array]:
        """Forget the pairs that fit worst, and grow them again. Then forget some at random, and
        assign every node anew a few times over, at first with an element of chance."""
        ours = pairing.T @ self._ours @ pairing
        strain = ((ours - self._theirs) ** 2).sum((0, 2)) * rng.lognormal(0, 0.5, pairing.shape[1])
        yield self._grown(rng, pairing * (strain < np.quantile(strain, rng.uniform(0.2, 0.9))))
        pairing = pairing * (rng.random(pairing.shape[1]) > rng.uniform(0.1, 0.8))
        chance = rng.normal(size=self._alone.shape) * rng.uniform(0, _CHANCE)
        for turn in range(_SETTLING):
            yield (pairing := self._assigned(pairing, chance * (not turn)))

    def _support(self, pairing: Array) -> Array:
        """How well each pair's edges to the paired nodes agree, if it has the same direction."""
        return (self._ours @ pairing.astype(np.float32) @ self._theirs.mT).sum(0)

    def _assigned(self, pairing: Array, chance: Array | float = 0.0) -> Array:
        support = self._support(pairing)
        gains = self._alone + np.array([support, -support]) + chance
        return _nearest(gains.max(0)) * np.where(gains[0] >= gains[1], 1, -1) + 0.0

    def _start(self, rng: np.random.Generator) -> Array:
        """Paired by the sizes of their edges, and then turned to agree as far as they can."""
        allowed = self._alone.max(0)
        pairs = _nearest(allowed - self._unlike * rng.lognormal(0, 0.5, allowed.shape))
        return self._assigned(self._turned(pairs))

    def _grown(self, rng: np.random.Generator, kept: Array | None = None) -> Array:
        """Outward from the `kept` pairs or a likely one, adding the best fit to those so far.

        This follows a long chain of similar parts, which their own edges cannot tell apart.
        """
        pairing = np.zeros(self._unlike.shape) if kept is None else kept.copy()
        rows, columns = np.nonzero(pairing)
        sizes = (
            (self._ours[..., rows] ** 2).sum((0, 2)),
            (self._theirs[..., columns] ** 2).sum((0, 2)),
        )
        support, mismatch = self._support(pairing), _MISMATCH * np.add.outer(*sizes)
        prior = self._alone.max(0).clip(max=0) - _UNLIKE * self._unlike
        prior += _BARRED * (self._alone.max(0) > _BARRED)
        prior[rows], prior[:, columns] = -np.inf, -np.inf
        chance = rng.exponential(_CHANCE, prior.shape)
        while (scores := prior + np.abs(support) - mismatch - chance).max() > -_BARRED / 2:
            row, column = np.unravel_index(scores.argmax(), scores.shape)
            pairing[row, column] = sign = -1 if support[row, column] < 0 else 1
            ours, theirs = self._ours[..., row], self._theirs[..., column]
            support += sign * ours.T @ theirs
            mismatch += _MISMATCH * np.add.outer((ours**2).sum(0), (theirs**2).sum(0))
            prior[row], prior[:, column], chance = -np.inf, -np.inf, 0 * chance
        return self._assigned(self._turned(pairing))

    def _turned(self, pairing: Array) -> Array:
        """The same pairs, with the signs under which the strongest edges agree. Single reversals
        cannot mend a whole limb that points the wrong way, since it agrees with itself."""
        agreeing = (pairing.T @ self._ours @ pairing * self._theirs).sum(0) ** 3
        weights = np.sqrt(np.abs(agreeing).sum(0)).clip(1e-9)
        leading = np.linalg.eigh(agreeing / weights / weights[:, None])[1][:, -1]
        signs = np.where(leading < 0, -1, 1)
        return pairing * signs * signs[-1] + 0.0


def _nearest(gains: Array) -> Array:
    """The assignment of the most gain, as a matrix, without any pair that is barred."""
    rows, columns = linear_sum_assignment(gains, maximize=True)
    pairs = np.zeros(gains.shape)
    pairs[rows, columns] = gains[rows, columns] > -_BARRED / 2
    return pairs


def _profile(graph: Graph) -> Array:
    """The sizes of each node's largest edges to each kind of node. No reordering changes them."""
    parts = [graph.traits]
    for kind in (SENSOR, CONTROL, REWARD):
        for edges in (graph.edges, graph.edges.mT):
            sizes = np.pad(np.abs(edges[..., graph.kinds == kind]), ((0, 0), (0, 0), (0, 5)))
            parts += list(-np.sort(-sizes)[..., _QUANTILES])
    return np.hstack(parts)
