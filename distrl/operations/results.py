"""A loop's state as the summary and tables that are stored and shown."""

from typing import Any

import numpy as np
import pandas as pd

from distrl.core.seeds import generator
from distrl.operations.correspondence import correspondence_tables
from distrl.operations.endings import ending_counts, ending_notes, success_rate
from distrl.ranking.scores import NOTHING_CLOSE, PREDICTION, Ranking
from distrl.store.histories import history_tables
from distrl.store.steps import steps_table
from distrl.transfer.loop import Loop
from distrl.transfer.standings import Candidate

UNTRIED = "The chosen policy played no whole episode; `distrl evaluate` measures it."
ALL_ALIKE = (
    "Every episode of the chosen policy was the very same, as when a task ignores the seed that "
    "reset is given. They count as one episode, and say nothing about other starts."
)
_RANKING_COLUMNS = [
    "source", "score", "distance", "misfit", "goal_gap", "size_gap", "rehearsal_gap",
    "chance_first", "close", "comparable", "solved", "member", "success_rate",
]  # fmt: skip
_HELD_OUT_ROWS = 1000


def summary(loop: Loop) -> dict[str, Any]:
    winner, history = loop.selection.leader(), loop.ledger.history
    returns = winner.returns
    return {
        "budget": loop.ledger.budget,
        "target_steps": history.spent,
        "data_steps": sum(episode.steps for episode in history.episodes if episode.brought),
        "devices": sorted(loop.workers.devices),
        "population": loop.methods.settings.learners(),
        "simulator_calls": loop.population.simulator_calls,
        "source_steps": loop.simulators.spent,
        "read_table": loop.privileges.table is not None,
        "loss_bound": _loss_bound(loop.choice.ranking),
        "sources": [{"name": name, "weight": weight} for name, weight in loop.sources.items()],
        "chosen": winner.name,
        "chosen_kind": winner.kind,
        "policy_kind": winner.policy.kind,
        "mean_return": float(np.mean(returns)) if returns else None,
        "predicted_return": winner.estimate,
        "episodes": independent_episodes(loop, winner),
        "return_basis": "race episodes" if returns else "untried",
        "random_return": loop.selection.random_return
        if history.probes and not loop.selection.guide
        else None,
        "failures": len(loop.ledger.failures),
        "endings": ending_counts(loop.ledger, history.episodes),
        "success_rate": success_rate(loop.ledger, winner.episodes),
        "winner_failures": sum(e.contestant == winner.name for e in loop.ledger.failures),
        "memory": loop.ledger.memory.length,
        "action_movement": _movement(loop, winner),
        "baseline": _against_baseline(loop),
        "departure": _departure(loop),
        "verdict": _verdict(loop),
        "warnings": _warnings(loop),
        "comparison": None,
    }


def independent_episodes(loop: Loop, candidate: Candidate) -> int:
    return loop.ledger.history.independent([e for e in candidate.episodes if e.complete])


def _movement(loop: Loop, candidate: Candidate) -> float | None:
    """The mean share of its range by which a control moved in a step of its real episodes."""
    ledger, own = loop.ledger, {episode.episode for episode in candidate.episodes}
    own -= candidate.dithered
    episodes, steps = ledger.history.episodes, ledger.history.steps
    rows = np.repeat([e.episode in own for e in episodes], [e.steps for e in episodes])
    if not (later := np.flatnonzero(rows & ~steps.first_rows)).size:
        return None
    return float(ledger.action_set.gaps(steps.actions[later], steps.actions[later - 1]).mean())


def _against_baseline(loop: Loop) -> dict[str, Any] | None:
    """The baseline's own figures, and the gain over it of the winner or of the best rival."""
    if not (baseline := loop.selection.baseline):
        return None
    gain = rival = None
    if found := loop.selection.gain_over_baseline():
        candidate, estimate = found
        rival = {
            "contestant": candidate.name,
            "episodes": len(candidate.episodes),
            "abandoned": sum(episode.ending == "abandoned" for episode in candidate.episodes),
            "failures": sum(map(loop.ledger.failed, candidate.episodes)),
        }
        # A gain that real episodes have not borne out is only the model's word.
        if candidate is loop.selection.leader() or estimate.low <= 0:
            gain = {"contestant": candidate.name, **estimate._asdict()}
    return {
        "mean_return": float(np.mean(baseline.returns)) if baseline.returns else None,
        "episodes": independent_episodes(loop, baseline),
        "action_movement": _movement(loop, baseline),
        "rival": rival,
        "gain": gain,
    }


def _unproved(loop: Loop) -> str:
    """What the best rival did on the plant, if that is why it did not replace the baseline."""
    against = _against_baseline(loop)
    if not (against and (rival := against["rival"])):
        return ""
    if against["gain"] and not (rival["abandoned"] or rival["failures"]):
        return ""
    return (
        f" Episodes of its best rival: {rival['episodes']} played, {rival['abandoned']} abandoned "
        f"and {rival['failures']} failed."
    )


def _departure(loop: Loop) -> float | None:
    """For a log: how far the policy's actions lie from the logged ones, in the logged states."""
    if loop.ledger.env:
        return None
    steps = (memory := loop.ledger.memory).stack(loop.ledger.history.steps)
    actions = loop.selection.leader().policy.within(memory).act(steps.observations)
    return float(loop.ledger.action_set.gaps(actions, steps.actions).mean())


def departure_note(loop: Loop) -> str:
    measure = "of a control's range" if loop.ledger.action_set.continuous else "of the time"
    return (
        f"In the logged states, the policy departs from the logged actions by "
        f"{_departure(loop):.0%} {measure}, on average. The further it departs, the more its "
        "result rests on the model."
    )


def _loss_bound(ranking: Ranking | None) -> dict[str, Any] | None:
    if not (ranking and "loss_bound" in (first := ranking.sources[0]).figures):
        return None
    bound, loss = first.figures["loss_bound"], first.figures["true_loss"]
    return {"source": first.source, "bound": bound, "true_loss": loss}


def _verdict(loop: Loop) -> str:
    names, winner = ", ".join(loop.sources), loop.selection.leader()
    if winner.kind == "baseline":
        return f"Keep the baseline: nothing clearly beat it.{_unproved(loop)}"
    if winner.kind == "corrected":
        helped = f"with the help of {names}" if names else "with no source's help"
        return f"The baseline did better with a correction, which was learned {helped}."
    if loop.shortlist is None:
        return "The policy was learned from the target's own steps, without transfer."
    if (leading := ", ".join(loop.leading_sources)) and loop.selection.no_better_than_probe():
        return f"No source helped: the best policy, from {leading}, is no better than the probe."
    if leading and not names:
        return (
            f"No source helped, as far as this run can show: {leading} does not explain the "
            "target's steps, so its lead may be luck."
        )
    if not names:
        return "No source helped: the policy was learned from the target's own steps."
    if winner.untrained and winner.phi and winner.phi.unchanged:
        return f"The policy of {names} won, unchanged."
    if winner.kind == "seeded" and winner.policy.kind == "linear":
        return f"The policy is a linear controller, tuned from a start that {names} gave."
    if winner.simulated:
        return f"The policy was learned in the simulator of {names}, fitted to the real steps."
    return {
        "mapped": f"The policy is that of {names}, mapped to the target.",
        "seeded": f"The policy was learned from real steps and samples transferred from {names}.",
        "plain": f"The policy was learned from real steps, whose collection {names} guided.",
    }[winner.kind]


def _warnings(loop: Loop) -> list[str]:
    warnings = loop.ledger.clocks.notes(loop.privileges.sensor_names)
    warnings += loop.simulators.warnings
    if loop.choice.ranking and not loop.choice.ranking.anything_close:
        warnings.append(NOTHING_CLOSE)
    if loop.ledger.halted:
        warnings.append(
            f"The trials ended at failure {len(loop.ledger.failures)}, as --max-failures asks. The "
            "policy is the best so far."
        )
    warnings += ending_notes(loop.ledger)
    if not loop.ledger.env:
        warnings.append("The policy was chosen in a model of the log, and has never been tried.")
        warnings.append(departure_note(loop))
    elif not loop.selection.leader().returns:
        warnings.append(UNTRIED)
    if independent_episodes(loop, winner := loop.selection.leader()) < len(winner.returns):
        warnings.append(ALL_ALIKE)
    means = [
        np.mean(scores) for scores in map(loop.selection.scores, loop.selection.everyone) if scores
    ]
    no_better = loop.selection.no_better_than_probe() or (
        means and max(means) <= loop.selection.random_score
    )
    if no_better and not (loop.selection.baseline or loop.selection.guide):
        probe = "random actions" if loop.ledger.may_act_at_random else "the explore controller"
        warnings.append(f"The candidates did no better than {probe}. Try a larger --budget.")
    return warnings


def ranking_table(ranking: Ranking | None, library_size: int = 0) -> pd.DataFrame:
    rows = [
        {column: getattr(ranked, column) for column in _RANKING_COLUMNS}
        | dict(zip(PREDICTION, ranked.predicted, strict=True))
        | ranked.figures
        | {"content_hash": ranking.shared[ranked.source].content_hash}
        for ranked in ranking.sources
    ] if ranking else []  # fmt: skip
    table = (
        pd.DataFrame(rows)
        if rows
        else pd.DataFrame(columns=[*_RANKING_COLUMNS, *PREDICTION, "content_hash"])
    )
    table.attrs["warnings"] = ranking.warnings if ranking else []
    if rows and len(rows) < library_size:
        table.attrs["warnings"].append(
            f"Of {library_size:,} sources, the {len(rows)} with the nearest signatures were "
            "aligned and ranked. The setting `shortlist` changes how many."
        )
    return table


def tables(loop: Loop, library_size: int, controls: list[str]) -> dict[str, pd.DataFrame]:
    leader, ledger = loop.selection.leader(), loop.ledger
    candidates = [
        {
            "contestant": candidate.name,
            "kind": candidate.kind,
            "source": next(iter(candidate.sources), ""),
            "episodes": len(candidate.returns),
            "steps": sum(episode.steps for episode in candidate.episodes),
            "mean_return": np.mean(candidate.returns) if candidate.returns else np.nan,
            "predicted_return": candidate.estimate,
            "chosen": candidate is leader,
        }
        for candidate in loop.selection.everyone
    ]
    return {
        **history_tables(ledger.history, ledger.action_set),
        **correspondence_tables(loop, controls),
        **_sample_tables(loop),
        "contestants": pd.DataFrame(candidates),
        "ranking": ranking_table(loop.choice.ranking, library_size),
    }


def _sample_tables(loop: Loop) -> dict[str, pd.DataFrame]:
    """The latest transferred samples, and their predictions of held-out real changes."""
    action_set = loop.ledger.action_set
    samples = [steps_table(loop.ledger.history.steps[:0], action_set).assign(source="")]
    held_out = []
    for name, found in loop.population.translations.items():
        kept = found.steps.sample(loop.methods.settings.transferred_samples, generator(0, name))
        samples.append(steps_table(kept, action_set).assign(source=name))
        every = 1 + len(found.real) // _HELD_OUT_ROWS
        real, predicted = found.real.changes[::every], found.predicted[::every, :-1]
        columns = {
            "source": name,
            "error": found.error,
            "sensor": np.tile(np.arange(real.shape[1]), len(real)),
            "real_change": real.ravel(),
            "predicted_change": predicted.ravel(),
        }
        held_out.append(pd.DataFrame(columns))
    return {
        "transferred": pd.concat(samples),
        "held_out": pd.concat(held_out) if held_out else pd.DataFrame(),
    }
