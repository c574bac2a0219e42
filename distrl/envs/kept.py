"""A target that is built only once, since building it may open a connection."""

from collections.abc import Callable
from typing import Self

from distrl.envs.checked import CheckedEnv
from distrl.envs.watchdog import Host, Hosted, Result


class Kept:
    """Holds an environment open from its inspection to its use, both in one thread.

    As a context manager, it closes one that was never used.
    """

    def __init__(self, patience: float) -> None:
        self._host, self._patience = Host(), patience
        self._env: CheckedEnv | None = None

    def hold(self, build: Callable[[], CheckedEnv], look: Callable[[CheckedEnv], Result]) -> Result:
        def work() -> Result:
            env = build()
            try:
                found = look(env)
            except BaseException:
                env.close()
                raise
            self._env = env
            return found

        return Hosted(self._host, work, self._patience, last=False)()

    def hosted(self, work: Callable[[], Result]) -> Callable[[], Result]:
        """`work`, to be run in the environment's thread, where it must `take` the environment."""
        return Hosted(self._host, work, self._patience)

    def take(self) -> CheckedEnv:
        env, self._env = self._env, None
        assert env
        return env

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._env and self._host.is_alive():
            self.hosted(lambda: self.take().close())()
        else:
            self._host.submit(lambda: None, last=True)
