"""A loop's state as the summary and tables that are stored and shown."""

from typing import Any

import numpy as np
import pandas as pd

from distrl.loop.standings import Contestant
from distrl.loop.transfer import Loop
from distrl.operations.correspondence import correspondence_tables
from distrl.operations.endings import ending_counts, ending_notes, success_rate
from distrl.ranking.scores import NOTHING_CLOSE, PREDICTION, WEIGHTS, Ranking
from distrl.store.histories import history_tables
from distrl.store.steps import steps_table

UNTRIED = "The chosen policy played no whole episode; `distrl evaluate` measures it."
ALL_ALIKE = (
    "Every episode of the chosen policy was the very same, as when a task ignores the seed that "
    "reset is given. They count as one episode, and say nothing about other starts."
)
_RANKING_COLUMNS = [
    "source", "score", *WEIGHTS, "chance_first", "close", "comparable", "solved", "member"
]  # fmt: skip
_HELD_OUT_ROWS = 1000


def summary(loop: Loop) -> dict[str, Any]:
    winner, history = loop.race.leader(), loop.ledger.history
    returns = winner.returns
    return {
        "budget": loop.ledger.budget,
        "target_steps": history.spent,
        "data_steps": sum(episode.steps for episode in history.episodes if episode.brought),
        "devices": sorted(loop.workers.devices),
        "simulator_calls": loop.simulator_calls,
        "source_steps": loop.simulators.spent,
        "read_table": loop.privileges.table is not None,
        "loss_bound": _loss_bound(loop.selection.ranking),
        "sources": [{"name": name, "weight": weight} for name, weight in loop.sources.items()],
        "chosen": winner.name,
        "chosen_kind": winner.kind,
        "policy_kind": winner.policy.kind,
        "mean_return": float(np.mean(returns)) if returns else None,
        "episodes": _independent(loop, winner),
        "return_basis": "race episodes" if returns else "untried",
        "random_return": loop.race.random_return
        if history.probes and not loop.race.guide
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


def _independent(loop: Loop, contestant: Contestant) -> int:
    return loop.ledger.history.independent([e for e in contestant.episodes if e.complete])


def _movement(loop: Loop, contestant: Contestant) -> float | None:
    """The mean share of its range by which a control moved in a step of its real episodes."""
    ledger, own = loop.ledger, {episode.episode for episode in contestant.episodes}
    own -= contestant.dithered
    episodes, steps = ledger.history.episodes, ledger.history.steps
    rows = np.repeat([e.episode in own for e in episodes], [e.steps for e in episodes])
    if not (later := np.flatnonzero(rows & ~steps.first_rows)).size:
        return None
    return float(ledger.action_set.gaps(steps.actions[later], steps.actions[later - 1]).mean())


def _against_baseline(loop: Loop) -> dict[str, Any] | None:
    """The baseline's own figures, and the gain over it of the winner or of the best rival."""
    if not (baseline := loop.race.baseline):
        return None
    gain = rival = None
    if found := loop.race.gain_over_baseline():
        contestant, estimate = found
        rival = {
            "contestant": contestant.name,
            "episodes": len(contestant.episodes),
            "abandoned": sum(episode.ending == "abandoned" for episode in contestant.episodes),
            "failures": sum(map(loop.ledger.failed, contestant.episodes)),
        }
        # A gain that real episodes have not borne out is only the model's word.
        if contestant is loop.race.leader() or estimate.low <= 0:
            gain = {"contestant": contestant.name, **estimate._asdict()}
    return {
        "mean_return": float(np.mean(baseline.returns)) if baseline.returns else None,
        "episodes": _independent(loop, baseline),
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
    steps = (memory := loop.ledger.memory).situated(loop.ledger.history.steps)
    actions = loop.race.leader().policy.within(memory).act(steps.observations)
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
    names, winner = ", ".join(loop.sources), loop.race.leader()
    if winner.kind == "baseline":
        return f"Keep the baseline: nothing clearly beat it.{_unproved(loop)}"
    if winner.kind == "corrected":
        helped = f"with the help of {names}" if names else "with no source's help"
        return f"The baseline did better with a correction, which was learned {helped}."
    if loop.shortlist is None:
        return "The policy was learned from the target's own steps, without transfer."
    if not names:
        return "No source helped: the policy was learned from the target's own steps."
    if _no_better_than_probe(loop) and not loop.race.baseline:
        return f"No source helped: the best policy, from {names}, is no better than the probe."
    if _credited_by_luck(loop):
        return (
            f"No source helped, as far as this run can show: the lead of {names} came through a "
            "guessed map of a distant task, so it may be luck."
        )
    if winner.unchanged:
        return f"The policy of {names} won, unchanged."
    if winner.kind == "seeded" and winner.policy.kind == "linear":
        return f"The policy is a linear law, tuned on real steps from a start that {names} gave."
    if winner.simulated:
        return f"The policy was learned in the simulator of {names}, fitted to the real steps."
    return {
        "mapped": f"The policy is that of {names}, mapped to the target.",
        "seeded": f"The policy was learned from real steps and samples transferred from {names}.",
        "plain": f"The policy was learned from real steps, whose collection {names} guided.",
    }[winner.kind]


def _credited_by_luck(loop: Loop) -> bool:
    """A guessed map of a distant source gives a learner an arbitrary start. The race has one plain
    learner, so it cannot tell a good start from the luck that sets any two learners apart."""
    winner, ranking = loop.race.leader(), loop.selection.ranking
    if not ranking or any(each.close for each in ranking.sources if each.source in loop.sources):
        return False
    played = [c for c in loop.race.everyone if c.episodes and c.sources.keys() & loop.sources]
    credited = played if winner.kind == "plain" else [winner]
    return bool(credited) and all(each.phi and each.phi.guessed for each in credited)


def _no_better_than_probe(loop: Loop) -> bool:
    scores = loop.race.scores(loop.race.leader())
    return bool(scores and not loop.race.guide and np.mean(scores) <= loop.race.random_score)


def _warnings(loop: Loop) -> list[str]:
    warnings = loop.ledger.clocks.notes(loop.privileges.sensor_names)
    warnings += loop.simulators.warnings
    if loop.selection.ranking and not loop.selection.ranking.anything_close:
        warnings.append(NOTHING_CLOSE)
    if loop.ledger.halted:
        warnings.append(
            f"The trials ended at failure {len(loop.ledger.failures)}, as --max-failures asks. The "
            "policy is the best so far."
        )
    warnings += ending_notes(loop.ledger)
    if loop.rounds.lacked_memory:
        warnings.append(
            "Earlier steps help to predict the next one, as with a delay or an unmeasured state. "
            "--memory auto would let the policy use them."
        )
    if not loop.ledger.env:
        warnings.append("The policy was chosen in a model of the log, and has never been tried.")
        warnings.append(departure_note(loop))
    elif not loop.race.leader().returns:
        warnings.append(UNTRIED)
    if _independent(loop, winner := loop.race.leader()) < len(winner.returns):
        warnings.append(ALL_ALIKE)
    means = [np.mean(scores) for scores in map(loop.race.scores, loop.race.everyone) if scores]
    no_better = _no_better_than_probe(loop) or (means and max(means) <= loop.race.random_score)
    if no_better and not (loop.race.baseline or loop.race.guide):
        probe = "random actions" if loop.ledger.may_act_at_random else "the explore controller"
        warnings.append(f"The race did no better than {probe}. Try a larger --budget.")
    return warnings


def ranking_table(ranking: Ranking | None, library_size: int = 0) -> pd.DataFrame:
    rows = [
        {column: getattr(ranked, column) for column in _RANKING_COLUMNS}
        | ranked.prediction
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


def tables(loop: Loop, library_size: int) -> dict[str, pd.DataFrame]:
    leader, ledger = loop.race.leader(), loop.ledger
    contestants = [
        {
            "contestant": contestant.name,
            "kind": contestant.kind,
            "episodes": len(contestant.returns),
            "steps": sum(episode.steps for episode in contestant.episodes),
            "mean_return": np.mean(contestant.returns) if contestant.returns else np.nan,
            "predicted_return": contestant.estimate,
            "chosen": contestant is leader,
        }
        for contestant in loop.race.everyone
    ]
    return {
        **history_tables(ledger.history, ledger.action_set),
        **correspondence_tables(loop),
        **_sample_tables(loop),
        "contestants": pd.DataFrame(contestants),
        "ranking": ranking_table(loop.selection.ranking, library_size),
    }


def _sample_tables(loop: Loop) -> dict[str, pd.DataFrame]:
    """The latest transferred samples, and their predictions of held-out real changes."""
    action_set = loop.ledger.action_set
    samples = [steps_table(loop.ledger.history.steps[:0], action_set).assign(source="")]
    held_out = []
    for name, found in loop.translations.items():
        samples.append(steps_table(found.steps, action_set).assign(source=name))
        every = 1 + len(found.real_changes) // _HELD_OUT_ROWS
        real, predicted = found.real_changes[::every], found.predicted_changes[::every]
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
