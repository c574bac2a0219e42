"""Ask and tell: a transfer whose plant is driven by the user's own loop."""

from collections.abc import Sequence
from contextlib import ExitStack
from types import TracebackType
from typing import Any, Self

import gymnasium as gym
import numpy as np

from distrl.core.arrays import LARGEST_VALUE, Array
from distrl.core.errors import InputError
from distrl.core.settings import require_whole
from distrl.core.workers import Workers
from distrl.envs.checked import CheckedEnv, scalars
from distrl.envs.spaces import Spaces
from distrl.envs.task import MAX_TIME_LIMIT, Task
from distrl.operations.transferring import Transfer
from distrl.store.runs import RUN, Run
from distrl.transfer.trial import Trial


class Rig(gym.Env[Any, Any]):
    """Stands for the user's plant in a request. distrl never resets it or steps it."""

    @classmethod
    def task(
        cls,
        spaces: Spaces,
        max_episode_steps: int | None,
        sensor_names: Sequence[str] | None,
        name: str,
    ) -> Task:
        if max_episode_steps is not None:
            require_whole("max_episode_steps", max_episode_steps, 1, MAX_TIME_LIMIT)
        if sensor_names is not None and len(sensor_names) != spaces.sensors:
            raise InputError(
                f"sensor_names has {len(sensor_names)} names for {spaces.sensors} sensors."
            )
        rig = cls()
        rig.observation_space, rig.action_space = spaces.observation_space, spaces.action_space
        vars(rig)["sensor_names"] = None if sensor_names is None else list(sensor_names)
        timed = gym.wrappers.TimeLimit(rig, int(max_episode_steps)) if max_episode_steps else rig
        return Task(timed, name=name)


class Episode:
    """One episode that distrl wants. Call `ask` and `tell` in turn until it is `over`.

    A call that is refused changes nothing, so it can be mended and made again.
    """

    def __init__(self, trial: Trial, env: CheckedEnv) -> None:
        self._trial, self._env = trial, env
        self._asked = self._closed = False

    @property
    def over(self) -> bool:
        """True after an ending, or when distrl wants the episode to stop."""
        return self._closed or bool(self._trial.ending)

    def ask(self, observation: Any) -> Any:
        """The action to apply now. It counts as a target step from this moment."""
        self._require_running("ask")
        if self._asked:
            raise InputError("ask was called twice in a row. First tell the last action's result.")
        vector = self._vector(observation, "ask")
        self._env.observed, self._env.age = observation, self._trial.steps
        action = self._trial.ask(vector)
        self._asked = self._env.driven = True
        return self._env.spaces.action(action)

    def tell(
        self,
        observation: Any,
        reward: float,
        terminated: bool = False,
        truncated: bool = False,
        *,
        applied: Any = None,
        success: bool | None = None,
    ) -> None:
        """The result of the last action. `applied` is what the plant really did, if that differs.

        `terminated` says that the task ended, as by a trip. `truncated` says that you stopped the
        episode: as unfinished if the experiment has `max_episode_steps`, and otherwise as whole.
        `success` says whether the episode reached its goal, as `info["is_success"]` does.
        """
        self._require_running("tell")
        if not self._asked:
            raise InputError("tell has no action to report on. Call ask first.")
        vector = self._vector(observation, "tell")
        try:
            paid, ended, stopped = scalars(reward, terminated, truncated)
            reached = None if success is None else bool(success)
            if not abs(paid) <= LARGEST_VALUE:
                raise ValueError(f"the reward is {paid}")
            action = None if applied is None else self._env.spaces.action_vector(applied)
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(
                f"tell takes one finite reward, true or false for the ending, and as `applied` an "
                f"action of the action space: {error}. Call it again."
            ) from error
        unlimited = isinstance(self._env.env, Rig)
        whole = self._trial.steps + 1 == self._env.time_limit or (stopped and unlimited)
        self._trial.tell(vector, paid, ended, whole, reached, action, stopped)
        self._asked = False

    def _require_running(self, call: str) -> None:
        if self.over:
            raise InputError(f"{call} was called on an episode that is over. Take the next one.")

    def _vector(self, observation: Any, call: str) -> Array:
        spaces = self._env.spaces
        try:
            if not (np.abs(vector := spaces.flatten(observation)) <= LARGEST_VALUE).all():
                raise ValueError(f"each sensor must be finite, and at most {LARGEST_VALUE:g}")
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(
                f"{call} takes an observation of {spaces.observation_space}, and cannot use "
                f"{observation!r}: {error}. Call it again."
            ) from error
        return vector

    def _require_played(self) -> None:
        if self._asked:
            raise InputError("The last action has no result yet. Tell it before the next episode.")
        if not self._trial.steps:
            raise InputError(
                "The last episode has not been played. Play it, or leave the block to pause."
            )


class Experiment:
    """Use it in a `with` block, and iterate over its episodes. It learns between them.

    Leaving the block early is a pause, from which `resume=True` goes on.
    """

    def __init__(self, transfer: Transfer, rig: Task) -> None:
        self._transfer, self._rig = transfer, rig
        self._held, self._playing = ExitStack(), ExitStack()
        self._episode: Episode | None = None
        self._entered = self._open = False

    @property
    def run(self) -> Run:
        """The stored run. After a pause it is unfinished, and has the best policy so far."""
        if not (self._entered and (self._plan.folder / RUN).exists()):
            raise InputError("The experiment has no policy yet. Play more of its episodes first.")
        return Run(self._plan.folder)

    def __enter__(self) -> Self:
        if self._entered:
            raise InputError("An experiment is entered once. Make another, with resume=True.")
        transfer = self._transfer
        with ExitStack() as held:
            self._plan = plan = transfer.plan(self._rig, held)
            workers = held.enter_context(transfer.context.workers())
            env = held.enter_context(plan.target.open())
            assert isinstance(env, CheckedEnv)
            self._env, self._entered, self._open = env, True, not plan.finished
            held.push(lambda kind, *_: self._conclude(workers) if kind is None else None)
            if self._open:
                loop = held.enter_context(plan.running(env, workers, transfer.context.progress))
                self._ledger, self._requests = loop.ledger, loop.episodes()
                held.enter_context(loop.ledger.resting())
                held.push(self._playing)
            self._held = held.pop_all()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        at: TracebackType | None,
    ) -> None:
        self._open = False
        if self._episode:
            self._episode._closed = True
        self._held.__exit__(kind, error, at)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Episode:
        if not self._entered:
            raise InputError("Use the experiment in a `with` block.")
        if not self._open:
            raise StopIteration
        if episode := self._episode:
            episode._require_played()
            episode._closed = True
        try:
            self._playing.close()
            played = self._ledger.history.episodes
            request = self._requests.send(played[-1]) if episode else next(self._requests)
        except StopIteration:
            self.__exit__(None, None, None)
            raise
        except BaseException as error:
            self.__exit__(type(error), error, error.__traceback__)
            raise
        self._episode = Episode(self._playing.enter_context(self._ledger.trial(request)), self._env)
        return self._episode

    def _conclude(self, workers: Workers) -> None:
        from distrl.report.pages import write_report

        if self._plan.finished:
            self._transfer.add_as_source(self._plan, None, workers)
        if (self._plan.folder / RUN).exists():
            write_report(self._plan.folder)
