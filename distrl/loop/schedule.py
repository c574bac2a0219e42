"""How a budget is divided between the probe and the stages of a run."""

from dataclasses import dataclass

import numpy as np

MIN_BUDGET, MAX_BUDGET = 100, 1_000_000
# Enough random steps to tell whether a source's sensors read like the target's.
FIRST_LOOK = 200
# A probe takes a share of the budget, up to so many steps: whichever of these gives the most.
_PROBES = {1 / 2: FIRST_LOOK, 1 / 5: 500, 1 / 10: 2000}
# An episode is cut at the longer of these, so that learning does not wait for it.
_LONGEST_EPISODE, _LONGEST_SHARE = 500, 1 / 8
# A budget of this many whole episodes keeps one for the last stage, to confirm the winner.
_EPISODES_TO_RESERVE = 4


def probe_steps(budget: int) -> int:
    return max(min(round(share * budget), most) for share, most in _PROBES.items())


@dataclass(frozen=True)
class Stage:
    """Learning, and then episodes.

    Attributes:
        until: no episode starts once so many steps are spent.
        stop: and none goes on past so many.
        opens_round: whether mapped policies and menu learners are made anew.
    """

    until: int
    stop: int
    opens_round: bool

    def longest_episode(self, spent: int, budget: int, horizon: int) -> int:
        """Where a whole episode no longer fits, a long one would only delay learning."""
        if spent + horizon > budget:
            return max(self.until - spent, FIRST_LOOK)
        if self.until == budget:
            return budget
        longest, room = max(_LONGEST_EPISODE, round(_LONGEST_SHARE * budget)), self.stop - spent
        # A remainder too short to tell anything joins the episode before it.
        return room if room < 1.5 * longest else longest


def stages(probed: int, budget: int, horizon: int, rounds: int, per_round: int) -> list[Stage]:
    """Early stages are short, since a few more steps then change the models most."""
    shares = np.linspace(0, 1, rounds * per_round + 1)[1:-1] ** 1.4
    stop = budget - horizon * (budget >= _EPISODES_TO_RESERVE * horizon)
    ends = [(min(stop, probed + round(share * (budget - probed))), stop) for share in shares]
    return [Stage(*pair, n % per_round == 0) for n, pair in enumerate([*ends, (budget, budget)])]
