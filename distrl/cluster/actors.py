"""Jobs on pools of Ray actors."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast
from unittest import mock

from distrl.cluster import nodes
from distrl.cluster.attempts import Attempts, Patience
from distrl.cluster.pool import Pool
from distrl.cluster.samplers import RaySamplers
from distrl.cluster.session import connected
from distrl.cluster.shipping import pack
from distrl.cluster.worker import Trainer, Worker
from distrl.core.errors import InputError
from distrl.core.workers import Result, Value
from distrl.envs.usage import merge_usages

# On a cluster that may grow, this many tasks or runs are driven at once however small it is.
_HEADROOM = 16
# Each running job has a thread in the driver.
_MOST_ACTORS = 2048
_MOST_FAILED_CHECKS = 3


@dataclass(frozen=True)
class _Shared:
    """An argument that travels through the object store."""

    reference: Any


@dataclass
class _Gpus:
    """GPUs that were only found, and not `asked_for`, are done without if they fail or go."""

    asked_for: bool
    checked: set[Any] = field(default_factory=set)
    failed_checks: int = 0
    unusable: bool = False
    said_gone: bool = False


def _opened_pool(
    stack: ExitStack, most: int, kind: type, wanted: str, **resources: float
) -> tuple[Pool, ThreadPoolExecutor]:
    import ray

    remote: Any = ray.remote(kind).options(scheduling_strategy="SPREAD", **resources)
    actors, threads = Pool(remote.remote, most, wanted), ThreadPoolExecutor(most)
    stack.callback(threads.shutdown, cancel_futures=True)
    stack.callback(actors.close)
    return actors, threads


def _acquire(pool: Pool, wanted: Callable[[], bool]) -> tuple[Pool, Any]:
    return pool, pool.acquire(wanted)


class RayWorkers:
    """One worker a CPU. Trainers hold `gpus` each; where there is no GPU, the workers train too."""

    def __init__(self, address: str | None, gpus: float | None) -> None:
        with ExitStack() as stack:
            self._private = stack.enter_context(connected(address))
            # If the caller shut Ray down first, a waiting job would start one with its defaults.
            automatic = "ray._private.auto_init_hook.enable_auto_connect"
            stack.enter_context(mock.patch(automatic, False))
            present = nodes.total("GPU")
            if self._private and gpus and gpus > present:
                raise InputError(
                    f"--gpus {gpus:g} was asked for, but this machine has {present:g}."
                )
            most = max(1, int(nodes.total("CPU"))) if self._private else _MOST_ACTORS
            pool = partial(_opened_pool, stack, most)
            self._workers = self._trainers = pool(Worker, "1 CPU for a worker", num_cpus=1)
            self._gpus = _Gpus(bool(gpus))
            if gpus := min(present, 1) if gpus is None else gpus:
                # Trainers take no CPU, since idle workers may hold them all.
                wanted = f"{gpus:g} GPU for a trainer (--gpus 0 trains on CPUs)"
                self._trainers = pool(Trainer, wanted, num_cpus=0, num_gpus=gpus)
            self._resources = stack.pop_all()
        self.devices = set[str]()
        self._patience: Patience | None = None
        self._unreserved: tuple[Pool, ThreadPoolExecutor] | None = None

    @property
    def size(self) -> int:
        self._require_open()
        return max(1, int(nodes.total("CPU")))

    @property
    def capacity(self) -> int:
        return self.size if self._private else max(_HEADROOM, 2 * self.size)

    def submit(
        self, function: Callable[..., Result], *args: Any, trainer: bool = False
    ) -> Future[Result]:
        self._require_open()
        shared = {
            place: arg.reference for place, arg in enumerate(args) if isinstance(arg, _Shared)
        }
        packed = pack((function, [None if isinstance(arg, _Shared) else arg for arg in args]))

        def call(actor: Any) -> Any:
            import ray

            job = actor.run.remote(packed, trainer, list(shared), *shared.values())
            result, device, usages = ray.get(job)
            merge_usages(usages)
            self.devices.update(filter(None, [device]))
            return result

        if trainer and self._has_trainers:
            return Attempts(call, self._acquire_trainer, self._trainers[1], self._patience).outcome
        pool, threads = self._unreserved if self._unreserved and not trainer else self._workers
        return Attempts(call, partial(_acquire, pool), threads, self._patience).outcome

    def follow(
        self, function: Callable[..., Result], listen: Callable[[Any], None], *args: Any
    ) -> Future[Result]:
        self._require_open()
        call = partial(self._stream, (function, args), listen)
        return Attempts(call, partial(_acquire, self._workers[0]), self._workers[1]).outcome

    def _stream(self, job: object, listen: Callable[[Any], None], actor: Any) -> Any:
        import ray

        for reference in actor.follow.remote(pack(job)):
            self._require_open()
            finished, value, usages = ray.get(reference)
            merge_usages(usages)
            if not finished:
                listen(value)
        return value

    def samplers(self, jobs: int, asked_for: int | None) -> RaySamplers:
        return RaySamplers(asked_for or max(1, self.size // jobs), bool(asked_for))

    @contextmanager
    def widened(self, count: int) -> Iterator["RayWorkers"]:
        view = copy(self)
        with ExitStack() as stack:
            if count > self.size:
                view._unreserved = _opened_pool(stack, count, Worker, "a sampler", num_cpus=0)
            yield view

    @contextmanager
    def on_call(
        self, count: int, repeatable: bool, prepare: Callable[[], None]
    ) -> Iterator["RayWorkers"]:
        view = copy(self)
        view._patience = Patience() if repeatable else None
        with ExitStack() as kept:
            # A shared cluster gets its GPUs and one CPU back, in case the target itself needs them.
            kept.enter_context(self._workers[0].keeping(count, self.size - (not self._private)))
            if self._private and self._has_trainers:
                kept.enter_context(self._trainers[0].keeping(1, self.size))
            for job in [view.submit(prepare) for _ in range(min(count, self.size))]:
                job.result()
            yield view

    @property
    def _has_trainers(self) -> bool:
        return self._trainers is not self._workers

    def _acquire_trainer(self, wanted: Callable[[], bool]) -> tuple[Pool, Any]:
        gpus, trainers = self._gpus, self._trainers[0]

        def worth_waiting() -> bool:
            return wanted() and (gpus.asked_for or (not gpus.unusable and nodes.total("GPU") > 0))

        while not gpus.unusable and (actor := trainers.acquire(worth_waiting)):
            if actor in gpus.checked or self._passes_its_check(actor):
                return trainers, actor
        if wanted() and not (gpus.unusable or gpus.said_gone):
            gpus.said_gone = True
            logging.getLogger("distrl").warning("The cluster has no GPU left, so CPUs train.")
        return _acquire(self._workers[0], wanted)

    def _passes_its_check(self, trainer: Any) -> bool:
        """Whether torch can use the trainer's GPU. If not, the trainer is ended."""
        import ray

        try:
            if not (fault := ray.get(trainer.gpu_fault.remote())):
                self._gpus.checked.add(trainer)
                return True
        except ray.exceptions.RayError as error:
            # A first failure may be the node's, so another trainer is tried.
            self._gpus.failed_checks += 1
            repeated = self._gpus.failed_checks >= len(self._gpus.checked) + _MOST_FAILED_CHECKS
            fault = (
                repeated and f"checking the GPU fails: {str(error).splitlines()[-1].rstrip('.')}"
            )
        self._trainers[0].discard(trainer)
        if fault and self._gpus.asked_for:
            raise InputError(
                f"--gpus was asked for, but on the trainer's node {fault}. Install a torch that "
                "suits the card, or use --gpus 0."
            )
        self._gpus.unusable |= bool(fault)
        return False

    def share(self, value: Value) -> Value:
        import ray

        self._require_open()
        return cast(Value, _Shared(ray.put(value)))

    def _require_open(self) -> None:
        # Any call on a Ray that has been shut down would start one, with its defaults.
        self._workers[0].require_open()

    def close(self) -> None:
        self._workers[0].close()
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
