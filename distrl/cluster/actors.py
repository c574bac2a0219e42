"""Jobs on pools of Ray actors."""

import os
import queue
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, cast

from distrl.cluster.inline import run_job
from distrl.cluster.session import connected
from distrl.core.errors import DistrlError, InputError
from distrl.core.workers import Result, Value


class Worker:
    """Holds no state. It is an actor so that its imports are paid for once."""

    def run(self, function: Callable[..., Any], trainer: bool, *args: Any) -> Any:
        return run_job(function, args, trainer)


class _Pool:
    """Up to `size` actors, started as they are needed. A job goes to whichever is idle."""

    def __init__(self, size: int, **resources: float) -> None:
        import ray

        self._actor_class: Any = ray.remote(Worker).options(
            scheduling_strategy="SPREAD", **resources
        )
        self._actors: list[Any] = []
        self._idle: queue.LifoQueue[Any] = queue.LifoQueue()
        self.threads = ThreadPoolExecutor(size)

    def run(self, function: Callable[..., Any], trainer: bool, *args: Any) -> Any:
        import ray

        try:
            actor = self._idle.get_nowait()
        except queue.Empty:
            self._actors.append(actor := self._actor_class.remote())
        try:
            result = ray.get(actor.run.remote(function, trainer, *args))
        except ray.exceptions.RayTaskError as error:
            self._idle.put(actor)
            raise error.cause if isinstance(error.cause, DistrlError) else error from None
        except ray.exceptions.RayActorError as error:
            raise DistrlError(f"A Ray worker died while it ran a job: {error}") from error
        self._idle.put(actor)
        return result

    def close(self) -> None:
        import ray

        self.threads.shutdown(wait=False, cancel_futures=True)
        for actor in self._actors:
            ray.kill(actor)
        self.threads.shutdown()


class RayWorkers:
    """One actor a CPU samples, aligns and learns. Trainers are actors that hold `gpus` each;
    where there is no GPU, the CPU actors train too."""

    def __init__(self, address: str | None, gpus: float | None) -> None:
        with ExitStack() as stack:
            stack.enter_context(connected(address))
            import ray

            resources = ray.cluster_resources()
            self.capacity = max(1, int(resources.get("CPU", 1)))
            self._workers = self._trainers = _Pool(self.capacity, num_cpus=1)
            stack.callback(self._workers.close)
            present = resources.get("GPU", 0)
            if gpus and gpus > present and not (address or os.environ.get("RAY_ADDRESS")):
                raise InputError(f"--gpus {gpus:g} was asked for, but Ray has {present:g}.")
            if gpus := min(present, 1) if gpus is None else gpus:
                # Trainers take no CPU, since idle workers hold them all.
                self._trainers = _Pool(max(1, int(present / gpus)), num_cpus=0, num_gpus=gpus)
                stack.callback(self._trainers.close)
            self._resources = stack.pop_all()

    def submit(
        self, function: Callable[..., Result], *args: Any, trainer: bool = False
    ) -> Future[Result]:
        pool = self._trainers if trainer else self._workers
        return pool.threads.submit(pool.run, function, trainer, *args)

    def share(self, value: Value) -> Value:
        import ray

        return cast(Value, ray.put(value))

    def close(self) -> None:
        self._resources.close()


_open: list[RayWorkers] = []


@contextmanager
def ray_workers(address: str | None, gpus: float | None) -> Iterator[RayWorkers]:
    """One set of pools a process: a second would wait for ever for the first one's CPUs."""
    workers = _open[0] if _open else RayWorkers(address, gpus)
    _open.append(workers)
    try:
        yield workers
    finally:
        _open.pop()
        if not _open:
            workers.close()
