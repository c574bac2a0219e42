"""Ray actors that keep copies of a slow simulator, for the worker that solves it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from distrl.cluster.shipping import pack, unpack
from distrl.core.workers import Crew
from distrl.envs.watchdog import Host, Hosted


class Sampler:
    """Its object is made and used in one thread, which is watched for hangs."""

    def __init__(self, patience: float) -> None:
        self._host, self._patience = Host(), patience

    def keep(self, maker: bytes) -> None:
        self._kept = self._watched(unpack(maker))
        threadpool_limits(1)

    def call(self, function: bytes) -> Any:
        return self._watched(partial(unpack(function), self._kept))

    def _watched(self, work: Callable[[], Any]) -> Any:
        return Hosted(self._host, work, self._patience, last=False)()


@dataclass(frozen=True)
class RaySamplers:
    """They belong to the worker that starts them, and end with it."""

    count: int
    asked_for: bool

    @contextmanager
    def start(self, makers: Sequence[Callable[[], Any]], patience: float) -> Iterator[Crew]:
        import ray

        # They reserve no CPU, since idle workers may hold them all.
        remote: Any = ray.remote(Sampler).options(num_cpus=0, scheduling_strategy="SPREAD")
        actors = [remote.remote(patience) for _ in makers]

        def crew(function: Callable[[Any], Any]) -> Callable[[], list[Any]]:
            packed = pack(function)
            return partial(_answers, [actor.call.remote(packed) for actor in actors])

        try:
            _answers([a.keep.remote(pack(make)) for a, make in zip(actors, makers, strict=True)])
            yield crew
        finally:
            for actor in actors:
                ray.kill(actor)


class SamplerLostError(Exception):
    """The job that started the sampler must run again."""


def _answers(references: list[Any]) -> list[Any]:
    import ray

    try:
        return ray.get(references)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayError as error:
        raise SamplerLostError(str(error)) from None
