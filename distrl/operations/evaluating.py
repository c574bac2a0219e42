"""`distrl evaluate`: play a stored policy on fresh episodes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from distrl.core.arrays import Array
from distrl.core.endings import Ending
from distrl.core.errors import InputError
from distrl.core.seeds import draw_seed, generator
from distrl.core.workers import Progress
from distrl.envs.checked import Safety
from distrl.envs.task import Recipe
from distrl.envs.watchdog import watched
from distrl.loop.ledger import Ledger
from distrl.operations.resolve import Resolved, guarded, stored_recipe
from distrl.store.policies import StoredPolicy


def evaluate(
    stored: StoredPolicy,
    task: Resolved | None,
    kwargs: dict[str, Any],
    ending: Ending | None,
    safety: Safety,
    episodes: int,
    seed: int,
    progress: Progress,
) -> dict[str, Any]:
    folder, actor, learned_on = stored.path, stored.actor, stored.spaces
    if task is None:
        own = stored_recipe(stored.name, stored.task)
        task = replace(own, kwargs=own.kwargs | kwargs)
    recipe = guarded(task, safety, ending or task.ending or stored.task.ending)
    if not isinstance(recipe, Recipe):
        raise InputError(f"'{recipe.name}' is a log, and a policy is evaluated on an environment.")
    if stored.options.get("action_filter") and not safety.action_filter:
        raise InputError(
            f"{folder} was made under an action_filter. Evaluate it from Python with the same one, "
            "or with action_filter=lambda action: action to go without."
        )

    def starts() -> Iterator[None]:
        for done in range(episodes):
            yield None
            progress("Evaluating", done + 1, episodes)

    def play() -> Ledger:
        with recipe.build() as env:

            def translated(action: Array) -> Array:
                return env.spaces.action_vector(learned_on.action(action))

            try:
                if env.spaces.sensors != learned_on.sensors:
                    raise ValueError(
                        f"it has {env.spaces.sensors} sensors, not {learned_on.sensors}"
                    )
                # The menu reaches the ends of every control.
                for action in learned_on.action_set.menu:
                    translated(action)
            except (ValueError, TypeError, LookupError) as error:
                raise InputError(
                    f"'{recipe.name}' does not fit the run's policy: {error}."
                ) from error
            ledger = Ledger(env, episodes * env.time_limit, draw_seed(generator(seed, "evaluate")))
            ledger.remember(actor.layout(ledger.memory).length)
            act = actor.within(ledger.memory).act
            ledger.measure(lambda situation: translated(act(situation)), starts())
        return ledger

    patience = stored.options["settings"]["step_timeout"]
    ledger = watched(play, patience) if recipe.live is None else play()
    history = ledger.history
    returns = [episode.episode_return for episode in history.episodes]
    return {
        "path": str(folder),
        "target": recipe.name,
        "mean_return": float(np.mean(returns)),
        "std_return": float(np.std(returns)),
        "episodes": episodes,
        "returns": returns,
        "failures": len(ledger.failures),
        "measuring_steps": history.spent,
    }
