"""Whether to use a run's policy, in plain words that say no more than its evaluations show."""

import shlex
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from distrl.report.evidence import Comparison, Evidence
from distrl.report.wording import counted, estimate, expectation, number, share
from distrl.store.evaluations import Evaluation, PlayedBaseline, read_evaluations
from distrl.store.journal import read_request
from distrl.store.manifests import RequestManifest
from distrl.store.policies import StoredPolicy
from distrl.store.runs import read_summary
from distrl.store.shelf import Shelf

# Fewer episodes can speak against a policy, but not for it.
_FEWEST_EPISODES = 10


class Verdict(NamedTuple):
    """`tone` is "for", "against" or "open"."""

    tone: str
    headline: str
    reasons: list[str]


@dataclass(frozen=True)
class Case:
    """A run, and its evaluations. The files of those that are `unreadable` are damaged."""

    summary: dict[str, Any]
    request: RequestManifest
    policy: StoredPolicy
    evaluations: list[Evaluation]
    unreadable: list[str]

    @classmethod
    def of(cls, folder: Path) -> "Case":
        summary, request = read_summary(folder), read_request(folder)
        policy = StoredPolicy.find(folder.absolute(), partial(Shelf.at, None))
        return cls(summary, request, policy, *read_evaluations(folder))

    @cached_property
    def own(self) -> Evidence:
        """The present policy on the run's own target."""
        return self._under("")

    @cached_property
    def apart(self) -> dict[str, Evidence]:
        """The present policy on other versions of the task, by what differs."""
        conditions = dict.fromkeys(each.manifest.conditions for each in self._present)
        return {text: self._under(text) for text in conditions if text}

    @property
    def _present(self) -> list[Evaluation]:
        return [each for each in self.evaluations if each.manifest.policy == self.policy.hash]

    def _under(self, conditions: str) -> Evidence:
        found = [each for each in self._present if each.manifest.conditions == conditions]
        return Evidence(found, bool(self.policy.spaces.finite))

    def verdict(self) -> Verdict:
        tone, headline, reasons = self._judged()
        shown = [self._compared(each) for each in self.own.comparisons if not self.kept_baseline]
        if self.own.samples:
            shown.append(self._played())
        return Verdict(tone, headline, [*shown, *reasons, *self._caveats()])

    @property
    def kept_baseline(self) -> bool:
        return bool(self.summary["chosen_kind"] == "baseline")

    def _judged(self) -> Verdict:
        own = self.own
        if self.kept_baseline:
            reason = "No candidate clearly beat it during the run, so there is no new policy."
            return Verdict("against", "Keep the baseline.", [reason])
        if self.unreadable:
            names = ", ".join(self.unreadable)
            reason = f"{names} cannot be read, and may hold failures. Restore it from a copy."
            return Verdict("open", "Do not use the policy yet: evidence is missing.", [reason])
        if not own.samples:
            reason = "Acceptance needs fresh episodes, whose returns and failures are counted."
            where = " on its own target" * bool(self.apart)
            headline = f"Do not use the policy yet: it has not been evaluated{where}."
            return Verdict("open", headline, [*self._in_the_run(), f"{reason} {self._how()}"])
        if against := self._against():
            return Verdict("against", against, [])
        short = [each.baseline for each in own.comparisons if len(each.ours) < _FEWEST_EPISODES]
        if short or len(own.samples) < _FEWEST_EPISODES:
            how = self._how(beside=short[0] if short else None)
            reason = f"This page asks for {_FEWEST_EPISODES} different episodes. {how}"
            return Verdict("open", "Do not use the policy yet: too few episodes.", [reason])
        if not own.comparisons:
            reason = f"Whether that return is good enough is for you to judge. {self._how(True)}"
            return Verdict("open", "The policy did not fail, but has not been compared.", [reason])
        if any(each.gain["low"] <= 0 for each in own.comparisons):
            headline = "Keep the baseline for now: the policy has not clearly beaten it."
            return Verdict("open", headline, [])
        if all(each.baseline.as_in_run is False for each in own.comparisons):
            headline = "Do not use the policy yet: it has not met the run's own baseline."
            return Verdict("open", headline, [self._how()])
        if failures := own.outcomes["failures"]:
            failed = f"failed in {failures:,} of {counted(len(own.samples), 'episode')}"
            return Verdict("open", f"The policy beats the baseline, but it {failed}.", [])
        return Verdict(
            "for", "The evidence supports using the policy: it beats the baseline's return.", []
        )

    def _against(self) -> str | None:
        figures, comparisons = self.own.outcomes, self.own.comparisons
        failed = (
            f"it failed in {figures['failures']:,} of {counted(figures['episodes'], 'episode')}"
        )
        if figures["failures"] and not comparisons:
            return f"Do not use the policy: {failed}."
        for each in comparisons:
            # A failure in an episode that the baseline did not play counts too.
            *ours, theirs = (f["failures"] / f["episodes"] for f in (figures, *each.sides))
            if max(ours) > theirs:
                return f"Keep the baseline, and not the policy: {failed}."
            if each.gain["high"] is not None and each.gain["high"] < 0:
                return "Keep the baseline: it beats the policy."
        if figures["success_rate"] == 0:
            return "Do not use the policy: it never reached the goal."
        return None

    def _in_the_run(self) -> list[str]:
        run = self.summary
        if run["mean_return"] is None:
            return []
        basis = "by which it was chosen, and which may flatter it"
        if run["return_basis"] == "fresh episodes":
            basis = "that `--compare` played to measure the effect of transfer"
        mean, episodes = number(run["mean_return"]), counted(run["episodes"], "episode")
        return [f"It averaged {mean} over the {episodes} {basis}.", *expectation(run)]

    def _played(self) -> str:
        figures = self.own.outcomes
        text = (
            f"Over {counted(figures['episodes'], 'fresh episode')} of the run's own target, the "
            f"{'baseline' if self.kept_baseline else 'policy'}'s mean return is "
            f"{estimate(figures, 'mean_return')}"
        )
        if figures["success_rate"] is not None:
            text += f", and its success rate is {share(figures['success_rate'])}"
        return (
            f"{text}. It failed in {figures['failures']:,} of them, so its chance of failing in "
            f"an episode may be up to {share(figures['failure_limit'])}."
        )

    def _compared(self, comparison: Comparison) -> str:
        (ours, theirs), baseline = comparison.sides, comparison.baseline
        rate = theirs["success_rate"]
        reached = "" if rate is None else f", and its success rate is {share(rate)}"
        other = ", which does not act as the run's baseline did," * (baseline.as_in_run is False)
        return (
            f"The policy's gain over {baseline.name}{other} is {estimate(comparison.gain)}, on "
            f"{counted(ours['episodes'], 'paired episode')}. The baseline's mean return in those "
            f"is {number(theirs['mean_return'])}{reached}. The policy failed in "
            f"{ours['failures']:,} of them, and the baseline in {theirs['failures']:,}."
        )

    def _caveats(self) -> list[str]:
        manifests = [each.manifest for each in self.own.evaluations]
        elsewhere = [evidence.outcomes for evidence in self.apart.values() if evidence.samples]
        failures, episodes = (
            sum(each[key] for each in elsewhere) for key in ("failures", "episodes")
        )
        stopped = sum(manifest.stopped for manifest in manifests)
        earlier = len(self.evaluations) - len(self._present)
        vouched = "; ".join(dict.fromkeys(filter(None, (each.as_target for each in manifests))))
        found = {
            "All of those starts played out alike, so they say nothing about any other start.": (
                len(self.own.samples) == 1 and len(self.own.samples[0].starts) > 1
            ),
            "The target was a Python object, so only its name shows that it was the run's.": any(
                manifest.by_name for manifest in manifests
            ),
            f"Whoever evaluated it said that this is the run's target, which distrl cannot check: "
            f"{vouched}.": vouched,
            f"A signal or an error stopped {counted(stopped, 'evaluation')}. The whole episodes "
            "count, but the one that was cut short does not.": stopped,
            f"In conditions other than the run's, it failed in {failures:,} of "
            f"{counted(episodes, 'episode')}. Those are listed apart, under Robustness.": episodes,
            f"The run has since changed its policy, so it leaves out "
            f"{counted(earlier, 'earlier evaluation')}.": earlier,
        }
        return [text for text, holds in found.items() if holds]

    def _how(self, compare: bool = False, beside: PlayedBaseline | None = None) -> str:
        """How to get more episodes, `beside` that baseline or else the run's own."""
        task, words = self.request.task, ["distrl", "evaluate", "RUN"]
        commands = [each.command for each in self.request.invocations]
        unplayed = not self.summary["budget"] or any(
            command.startswith("library.experiment") for command in commands
        )
        if not task.rebuildable:
            words += ["--task", "TASK", *["--as-target"] * unplayed]
        words += [word for key in task.secrets for word in ("--set", f"{key}=...")]
        if compare or beside or self.request.options.get("baseline"):
            named = [name for each in commands for name in _baselines_in(each)]
            if beside and not (named and beside.as_in_run):
                named = [beside.name] * (".py:" in beside.name)
            words += ["--baseline", named[-1] if named else "file.py:Name"]
        # A seed that has been played may be played again, to compare, but adds no episodes.
        if self.own.samples and not compare:
            words += ["--seed", str(1 + max(each.manifest.seed for each in self.own.evaluations))]
        python = self.request.options.get("action_filter") or not task.rebuildable
        return (
            f"{'To compare it' if compare else 'To play them'}, run `{shlex.join(words)}`, where "
            "RUN is this page's folder"
            + " and TASK is your plant as a Gymnasium environment" * unplayed
            + ", or call `Library.evaluate` with the run's task and functions" * bool(python)
            + "."
        )


def _baselines_in(command: str) -> list[str]:
    # A Python call is not quoted as for a shell.
    with suppress(ValueError):
        return [name for flag, name in pairwise(shlex.split(command)) if flag == "--baseline"]
    return []
