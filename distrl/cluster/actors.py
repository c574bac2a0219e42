"""Jobs on pools of Ray actors."""

import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, cast
from unittest import mock

from distrl.cluster.inline import choose_device, run_job
from distrl.cluster.pool import Pool
from distrl.cluster.samplers import RaySamplers, SamplerLostError
from distrl.cluster.session import connected
from distrl.cluster.shipping import pack, unpack
from distrl.core.errors import DistrlError, InputError
from distrl.core.workers import Result, Value
from distrl.envs.signals import install_requested_handlers
from distrl.envs.usage import Usage, all_usages, merge_usages

_TRIES = 4
_POLL_SECONDS = 0.1
# On a cluster that may grow, this many tasks or runs are driven at once however small it is.
_HEADROOM = 16


@dataclass(frozen=True)
class _Shared:
    """An argument that travels through the object store."""

    reference: Any


class Worker:
    """Samples, aligns and learns. It holds no state, so a job that dies is simply run again."""

    def ready(self) -> None:
        import ray

        # Ray may leave every GPU of the node visible to an actor that holds none.
        if not ray.get_gpu_ids():
            os.environ["CUDA_VISIBLE_DEVICES"] = ""

    def run(
        self, packed: bytes, trainer: bool, places: list[int], *shared: Any
    ) -> tuple[Any, str | None, dict[str, Usage]]:
        """The job's result, the device that it trained on, and the user's files that it used."""
        function, args = unpack(packed)
        for place, value in zip(places, shared, strict=True):
            args[place] = value
        device = self._device() if trainer else None
        return run_job(function, args), device, all_usages()

    def follow(self, packed: bytes) -> Iterator[tuple[bool, Any, dict[str, Usage]]]:
        """Each of the job's reports and then its result, with whether it is the result."""
        (function, args), reports = unpack(packed), SimpleQueue[Any]()
        with ThreadPoolExecutor(1) as thread:
            job = thread.submit(run_job, function, [reports.put, *args])
            job.add_done_callback(reports.put)
            while (report := _next_report(reports)) is not job:
                yield False, report, all_usages()
        yield True, job.result(), all_usages()

    def _device(self) -> str:
        return choose_device(use_gpu=False)


def _next_report(reports: SimpleQueue[Any]) -> Any:
    while True:
        install_requested_handlers()
        with suppress(Empty):
            return reports.get(timeout=_POLL_SECONDS)


class Trainer(Worker):
    """A worker that holds a GPU. If torch cannot use it, the CPU trains."""

    def _device(self) -> str:
        return choose_device(use_gpu=True)


class RequiredTrainer(Trainer):
    """One whose GPU was asked for."""

    def _device(self) -> str:
        from distrl.dynamics.devices import gpu_fault

        if fault := gpu_fault():
            raise InputError(
                f"--gpus was asked for, but on the trainer's node {fault}. Install a torch that "
                "suits the card, or use --gpus 0."
            )
        return super()._device()


class RayWorkers:
    """One worker a CPU. Trainers hold `gpus` each; where there is no GPU, the workers train too."""

    def __init__(self, address: str | None, gpus: float | None) -> None:
        with ExitStack() as stack:
            private = stack.enter_context(connected(address))
            import ray

            # If the caller shut Ray down first, a waiting job would start one with its defaults.
            automatic = "ray._private.auto_init_hook.enable_auto_connect"
            stack.enter_context(mock.patch(automatic, False))
            cpus, present = (ray.cluster_resources().get(kind, 0) for kind in ("CPU", "GPU"))
            if private and gpus and gpus > present:
                raise InputError(
                    f"--gpus {gpus:g} was asked for, but this machine has {present:g}."
                )
            self._cpus = int(cpus)
            self.capacity = max(1, int(cpus)) if private else max(_HEADROOM, int(2 * cpus))
            most = self.capacity if private else 4 * self.capacity

            def pool(
                kind: type, wanted: str, **resources: float
            ) -> tuple[Pool, ThreadPoolExecutor]:
                remote: Any = ray.remote(kind).options(scheduling_strategy="SPREAD", **resources)
                actors, threads = Pool(remote.remote, most, wanted), ThreadPoolExecutor(most)
                stack.callback(threads.shutdown, cancel_futures=True)
                stack.callback(actors.close)
                return actors, threads

            self._workers = self._trainers = pool(Worker, "1 CPU for a worker", num_cpus=1)
            self._gpus_asked_for, self._said_gpus_gone = bool(gpus), False
            if gpus := min(present, 1) if gpus is None else gpus:
                # Trainers take no CPU, since idle workers may hold them all.
                wanted = f"{gpus:g} GPU for a trainer (--gpus 0 trains on CPUs)"
                kind = RequiredTrainer if self._gpus_asked_for else Trainer
                self._trainers = pool(kind, wanted, num_cpus=0, num_gpus=gpus)
            self._resources = stack.pop_all()
        self._closed, self.devices = False, set[str]()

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
            self.devices |= {device} - {None}
            return result

        actors, threads = self._trainers if trainer else self._workers
        return threads.submit(self._run, actors, call)

    def follow(
        self, function: Callable[..., Result], listen: Callable[[Any], None], *args: Any
    ) -> Future[Result]:
        self._require_open()
        actors, threads = self._workers
        return threads.submit(self._run, actors, partial(self._stream, (function, args), listen))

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
        return RaySamplers(asked_for or max(1, self._cpus // jobs), bool(asked_for))

    def _run(self, preferred: Pool, call: Callable[[Any], Any]) -> Any:
        import ray

        for _ in range(_TRIES):
            actors, actor = self._acquire(preferred)
            try:
                result = call(actor)
            except ray.exceptions.RayTaskError as error:
                actors.release(actor)
                if not isinstance(error.cause, SamplerLostError):
                    # Ray's wrapper forwards unknown attributes to the cause, so its text is used.
                    raise error.cause from DistrlError(str(error))
                cause = str(error.cause).splitlines()[0]
            except BaseException as error:
                # The job may still be running, if it was the listener that failed.
                actors.discard(actor)
                if not isinstance(error, ray.exceptions.RayError):
                    raise
                cause = str(error).splitlines()[0]
            else:
                actors.release(actor)
                return result
            self._require_open()
            logging.getLogger("distrl").warning("A Ray worker was lost. Its job runs again.")
        raise DistrlError(
            f"A job ended its Ray worker {_TRIES} times, perhaps by a crash in an environment or "
            f"for lack of memory: {cause}"
        )

    def _acquire(self, preferred: Pool) -> tuple[Pool, Any]:
        """GPUs that were only found, not asked for, are not waited for once they have gone."""
        import ray

        workers = self._workers[0]
        if preferred is workers or self._gpus_asked_for:
            return preferred, preferred.acquire()
        if actor := preferred.acquire(lambda: bool(ray.cluster_resources().get("GPU"))):
            return preferred, actor
        if not self._said_gpus_gone:
            self._said_gpus_gone = True
            logging.getLogger("distrl").warning("The cluster has no GPU left, so CPUs train.")
        return workers, workers.acquire()

    def share(self, value: Value) -> Value:
        import ray

        self._require_open()
        return cast(Value, _Shared(ray.put(value)))

    def _require_open(self) -> None:
        # Any call on a Ray that has been shut down would start one, with its defaults.
        if self._closed:
            raise DistrlError("The work was stopped.")

    def close(self) -> None:
        self._closed = True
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
