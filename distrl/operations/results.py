"""A run's outcome as the summary and tables that are stored and shown."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from distrl.loop.comparison import Curve
from distrl.loop.select import NOTHING_CLOSE
from distrl.loop.transfer import Outcome
from distrl.store.steps import steps_table


def summary(outcome: Outcome, curve: Curve | None, transferred: bool) -> dict[str, Any]:
    """`curve` holds the fresh episodes of a comparison, if there was one."""
    winner = outcome.winner
    returns = list(curve.final_returns) if curve else winner.returns
    return {
        "target_steps": outcome.target_steps,
        "sources": [{"name": name, "weight": weight} for name, weight in outcome.sources.items()],
        "chosen": winner.name,
        "chosen_kind": winner.kind,
        "mean_return": float(np.mean(returns)) if returns else None,
        "episodes": len(returns),
        "return_basis": "fresh episodes" if curve else "race episodes" if returns else "untried",
        "random_return": outcome.random_return,
        "verdict": _verdict(outcome, transferred),
        "warnings": _warnings(outcome, returns),
    }


def _verdict(outcome: Outcome, transferred: bool) -> str:
    names = ", ".join(outcome.sources)
    if not transferred:
        return "The policy was learned from the target's own steps, without transfer."
    if not outcome.sources:
        return "No source helped: the policy was learned from the target's own steps."
    return {
        "mapped": f"The policy is that of {names}, mapped to the target.",
        "seeded": f"The policy was learned from real steps and samples transferred from {names}.",
        "plain": f"The policy was learned from real steps, whose collection {names} guided.",
    }[outcome.winner.kind]


def _warnings(outcome: Outcome, returns: list[float]) -> list[str]:
    warnings = []
    if outcome.ranking and not outcome.ranking.anything_close:
        warnings.append(NOTHING_CLOSE)
    if not returns:
        warnings.append("The chosen policy played no whole episode; `distrl evaluate` measures it.")
    elif np.mean(returns) <= outcome.random_return:
        warnings.append("The policy did no better than random actions. Try a larger --budget.")
    return warnings


def tables(outcome: Outcome) -> dict[str, pd.DataFrame]:
    contestants = [
        {
            "contestant": contestant.name,
            "kind": contestant.kind,
            "episodes": len(contestant.returns),
            "mean_return": np.mean(contestant.returns) if contestant.returns else np.nan,
            "predicted_return": contestant.predicted_return,
            "chosen": contestant is outcome.winner,
        }
        for contestant in outcome.contestants
    ]
    episodes = pd.DataFrame(map(asdict, outcome.episodes))
    return {
        "episodes": episodes.rename(columns={"episode_return": "return"}),
        "contestants": pd.DataFrame(contestants),
        "steps": steps_table(outcome.experience.steps, outcome.experience.action_set),
    }


def curves_table(curves: dict[str, Curve]) -> pd.DataFrame:
    rows = [
        (run, steps, value)
        for run, curve in curves.items()
        for steps, value in zip(curve.steps, curve.returns, strict=True)
    ]
    return pd.DataFrame(rows, columns=["run", "target_steps", "mean_return"])
