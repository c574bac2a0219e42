"""How a budget is divided between the probe and the stages of a run."""

from dataclasses import dataclass

import numpy as np

MIN_BUDGET, MAX_BUDGET = 100, 1_000_000
# Enough random steps to tell whether a source's sensors read like the target's.
FIRST_LOOK = 200
# Each entry is a share of the budget and a cap in steps. The probe takes the largest result.
_PROBES = {1 / 2: FIRST_LOOK, 1 / 5: 500, 1 / 10: 2000}
# An episode is cut at this many steps or this share of the budget, whichever is more, so that
# learning does not wait for it.
_LONGEST_EPISODE, _LONGEST_SHARE = 500, 1 / 8
# A budget of this many whole episodes keeps one for the last stage, to confirm the winner.
_EPISODES_TO_RESERVE = 4


def probe_steps(budget: int) -> int:
    return max(min(round(share * budget), most) for share, most in _PROBES.items())


@dataclass(frozen=True)
class Stage:
    """One phase of learning, followed by episodes on the target.

    Attributes:
        until: no episode starts once this many steps are spent.
        stop: no episode goes on past this many steps.
        opens_round: whether mapped policies and discrete-action learners are made anew.
        brief: whether episodes stop with the stage, because the budget holds few whole ones.
    """

    until: int
    stop: int
    opens_round: bool
    brief: bool = False

    def longest_episode(self, spent: int, budget: int, horizon: int) -> int:
        """The most steps that the next episode may take.

        If a whole episode no longer fits the budget, a long one would only delay learning.
        """
        if self.brief or spent + horizon > budget:
            return max(self.until - spent, FIRST_LOOK)
        if self.until == budget:
            return budget
        longest, room = max(_LONGEST_EPISODE, round(_LONGEST_SHARE * budget)), self.stop - spent
        # A remainder too short to tell anything joins the episode before it.
        return room if room < 1.5 * longest else longest


def stages(
    probed: int, budget: int, horizon: int, rounds: int, per_round: int, large: bool = False
) -> list[Stage]:
    """The stages after the probe. Early ones are short, since new steps then help models most."""
    shares = np.linspace(0, 1, rounds * per_round + 1)[1:-1] ** 1.4
    stop = budget - horizon * (budget >= _EPISODES_TO_RESERVE * horizon)
    ends = [(min(stop, probed + round(share * (budget - probed))), stop) for share in shares]
    return [
        Stage(*pair, n % per_round == 0, large and stop == budget)
        for n, pair in enumerate([*ends, (budget, budget)])
    ]
