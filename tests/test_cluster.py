"""Three worker nodes of one CPU each, one of them with a GPU, on loopback."""

import importlib
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import gymnasium as gym
import pandas as pd
import psutil
import pytest

import distrl
from benchmarks.bodies import Lagging, Rewired
from distrl.alignment.source import Source
from distrl.cluster import actors, attempts, pool
from distrl.cluster.session import loopback_only
from distrl.dynamics.devices import gpu_fault
from distrl.sources import study
from tests.conftest import ENVS, QUICK, wait_until
from tests.user_envs import Chain

pytestmark = pytest.mark.usefixtures("no_pages")
COUNTING = distrl.Task(f"{ENVS}:Counting", {"tally": "tally"})


@pytest.fixture(scope="module")
def cluster():
    class PretendTrainer(actors.Trainer):
        """Its node only declares a GPU."""

        def gpu_fault(self):
            return None

    with loopback_only(), ExitStack() as opened:
        import ray
        from ray.cluster_utils import Cluster

        cluster, plain = Cluster(), {"resources": {"TPU": 0}, "include_dashboard": False}
        checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
        try:
            cluster.add_node(num_cpus=0, _system_config=checks, **plain)
            nodes = [cluster.add_node(num_cpus=1, num_gpus=gpus, **plain) for gpus in (1, 0, 0)]
            ray.init(cluster.address, log_to_driver=False)
            cluster.by_id = {node.node_id: node for node in nodes}
            with mock.patch.object(actors, "Trainer", PretendTrainer):
                held = opened.enter_context(actors.ray_workers(None, None))
            cluster.workers, cluster.plain = held, plain
            yield cluster
        finally:
            opened.close()
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture
def probes(cluster):
    return importlib.import_module("tests.cluster_probes")


@pytest.fixture
def private(library):
    """A path to the test's folder that leads nowhere in any other process."""
    descriptor = os.dup2(opened := os.open(".", os.O_RDONLY), 900, inheritable=False)
    os.close(opened)
    yield Path(f"/proc/self/fd/{descriptor}")
    os.close(descriptor)


def let_idle_actors_go(workers):
    for held, _ in (workers._workers, workers._trainers):
        while held._idle:
            pool._kill([held._idle.popitem()[0]])


def nodes_of(role):
    return {path.name.partition("-")[2] for path in Path().glob(f"{role}-*")}


def watched_transfer(probes, library, **options):
    here = str(Path.cwd())
    methods = {"learner": probes.Learner(here), "mapping": probes.Mapping(here)}
    return library.transfer(COUNTING, budget=600, settings=QUICK, **methods, **options)


def test_samplers_spread_over_nodes_and_survive_a_kill(probes, private):
    Path("kill-sampler").touch()
    tasks = [distrl.Task(probes.Sampled, {"folder": str(Path.cwd())}, f"p{i}") for i in range(4)]
    added = distrl.Library(private / "distrl-library").add(*tasks, settings=QUICK)
    assert (len(added), len(list(Path().glob("killed-*")))) == (4, 1)
    assert len(nodes_of("sampler")) > 1


def test_a_slow_simulator_is_stepped_on_several_nodes_survives_a_kill_and_matches_inline(probes):
    Path("kill-stepper").touch()
    task, settings = (
        distrl.Task(probes.Waiting, {"folder": str(Path.cwd())}),
        QUICK | {"source_steps": 1000},
    )
    hashes = [
        distrl.Library(f"inline-{inline}", inline=inline)
        .add(task, settings=settings)
        .content_hash[0]
        for inline in (False, True)
    ]
    assert hashes[0] == hashes[1]
    assert len(list(Path().glob("killed-*"))) == 1
    assert len(nodes_of("stepper")) > 1


def test_more_jobs_than_cpus_run_at_once_until_the_widening_ends(cluster, probes):
    with cluster.workers.widened(4) as workers:
        jobs = [workers.submit(probes.gather, str(Path.cwd()), 4) for _ in range(4)]
        processes = {job.result(timeout=120) for job in jobs}
        assert len(processes) == 4 > workers.size
        assert workers.submit(os.getpid, trainer=True).result() not in processes
    wait_until(lambda: not any(map(psutil.pid_exists, processes)))


def test_the_samplers_that_are_asked_for_also_sample_the_family(cluster, monkeypatch):
    widths, submit = [], actors.RayWorkers.submit

    def noting(workers, function, *arguments, **options):
        if function is study._sound_members:
            widths.append((workers._unreserved or workers._workers)[0]._most)
        return submit(workers, function, *arguments, **options)

    monkeypatch.setattr(actors.RayWorkers, "submit", noting)
    hashes = {
        distrl.Library(name, inline=not samplers)
        .add("distrl/SingleMass-v0", samplers=samplers, settings=QUICK)
        .content_hash[0]
        for name, samplers in (("wide", 4), ("inline", None))
    }
    assert (len(hashes), set(widths)) == (1, {4})


def test_a_run_spreads_survives_kills_and_matches_inline(
    cluster, probes, private, solved, monkeypatch
):
    shared, sent, share, pack = [], [], cluster.workers.share, actors.pack
    monkeypatch.setattr(
        cluster.workers, "share", lambda value: shared.append(value) or share(value)
    )
    monkeypatch.setattr(actors, "pack", lambda job: sent.extend(job[1]) or pack(job))
    Path("kill-trainer").touch()
    Path("kill-learner").touch()
    run = watched_transfer(probes, distrl.Library(private / "distrl-library"))

    assert len(list(Path().glob("killed-*"))) == 2
    assert run.target_steps == Path("tally").stat().st_size == 600
    assert nodes_of("trainer") == {next(iter(cluster.by_id))}
    assert len(nodes_of("learner")) > 1
    assert sorted(value.name for value in shared if isinstance(value, Source)) == [
        "car",
        "mass",
        "pole",
    ]
    assert not any(isinstance(argument, Source) for argument in sent)
    monkeypatch.setattr(probes, "check_in", lambda folder, role: None)
    inline = watched_transfer(probes, solved)
    for file in ("policy.safetensors", "journal.jsonl", "robustness.parquet"):
        assert (run.path / file).read_bytes() == (inline.path / file).read_bytes()


def test_a_large_lagging_plant_is_learned_by_a_population_as_it_is_inline(cluster, empty):
    settings = QUICK | {"population": 4}
    empty.add(lambda: Chain(6), name="six", settings=QUICK)
    spread, inline = (
        library.transfer(lambda: Rewired(Lagging(Chain(6), 1.0), 0), budget=900, settings=settings)
        for library in (distrl.Library(empty.path), empty)
    )
    assert spread.summary["population"] == 4
    assert "(careful" in " ".join(pd.read_parquet(spread.path / "contestants.parquet").contestant)
    for file in ("policy.safetensors", "journal.jsonl", "robustness.parquet"):
        assert (spread.path / file).read_bytes() == (inline.path / file).read_bytes()


def test_tasks_that_only_the_driver_knows_reach_the_workers(cluster, private, monkeypatch):
    Path("my_physics.py").write_text("LENGTH = 1.2")
    Path("my_rig.py").write_text(
        "import my_physics\nfrom distrl.envs.families.pendulum import PendulumBalance\n"
        "class Rig(PendulumBalance):\n"
        "    def __init__(self): super().__init__(length=my_physics.LENGTH)"
    )
    monkeypatch.syspath_prepend(private)
    monkeypatch.setitem(
        gym.registry, "Mine-v0", gym.envs.registration.EnvSpec("Mine-v0", "my_rig:Rig")
    )
    notebook = {"__name__": "__main__"}
    exec("import my_rig\nclass Cell(my_rig.Rig): pass", notebook)

    def wrapped():
        return gym.wrappers.TimeLimit(notebook["Cell"](), 50)

    tasks = [f"{private}/my_rig.py:Rig", "Mine-v0", notebook["Cell"], wrapped]
    added = distrl.Library().add(*tasks, settings=QUICK)
    assert list(added["name"]) == ["Rig", "Mine-v0", "Cell", "wrapped"]

    lock = threading.Lock()
    with pytest.raises(distrl.InputError, match="--inline"):
        distrl.Library().add(lambda: lock and wrapped(), settings=QUICK)


def test_a_request_that_the_cluster_cannot_meet_says_what_it_waits_for(
    cluster, monkeypatch, caplog
):
    monkeypatch.setattr(pool, "_WAIT_BEFORE_SAYING", 0.1)
    greedy = actors.RayWorkers(None, 8)
    job = greedy.submit(abs, -1, trainer=True)
    wait_until(lambda: "Waiting for Ray to provide 8 GPU" in caplog.text)
    greedy.close()
    assert isinstance(job.exception(), distrl.DistrlError)


@pytest.mark.skipif(gpu_fault() is None, reason="this machine's GPU works")
def test_a_gpu_that_cannot_be_used_is_an_error_if_asked_for_and_otherwise_none(cluster, probes):
    # The module's own actors would hold the cluster until they have been idle for long.
    let_idle_actors_go(cluster.workers)
    insisting = actors.RayWorkers(None, 0.5)
    with pytest.raises(distrl.InputError, match="--gpus was asked for, but on the trainer's node"):
        insisting.submit(abs, -1, trainer=True).result()
    insisting.close()

    finding, meeting = actors.RayWorkers(None, None), str(Path.cwd())
    jobs = [finding.submit(probes.meet, meeting, 3, trainer=True) for _ in range(3)]
    assert len({job.result() for job in jobs}) == 3
    assert finding.devices == {"cpu"}
    finding.close()


def test_a_straggler_is_overtaken_and_changes_nothing(cluster, probes, library, monkeypatch):
    monkeypatch.setattr(attempts, "_LEAST_PATIENCE", 5.0)
    Path("stall-learner").touch()
    run = watched_transfer(probes, distrl.Library(), source="car")
    (stalled,) = Path().glob("stalled-*")
    wait_until(lambda: not psutil.pid_exists(int(stalled.read_text())), 20)
    assert run.target_steps == Path("tally").stat().st_size == 600
    monkeypatch.setattr(probes, "check_in", lambda folder, role: None)
    inline = watched_transfer(probes, distrl.Library(inline=True), source="car")
    assert (run.path / "journal.jsonl").read_bytes() == (inline.path / "journal.jsonl").read_bytes()


def test_runs_keep_their_idle_workers_but_leave_a_shared_cluster_one_cpu(
    cluster, probes, monkeypatch
):
    monkeypatch.setattr(pool, "_IDLE_SECONDS", 0.0)
    workers = cluster.workers._workers[0]
    wait_until(lambda: not workers._idle)
    with cluster.workers.on_call(1, True, os.getpid) as ready:
        first = ready.submit(os.getpid).result()
        time.sleep(2.5)
        assert ready.submit(os.getpid).result() == first
        with cluster.workers.on_call(3, True, os.getpid):
            for job in [ready.submit(probes.meet, str(Path.cwd()), 3) for _ in range(3)]:
                job.result()
            wait_until(lambda: len(workers._idle) == 2)
    wait_until(lambda: not workers._idle)


def test_the_pool_grows_with_a_late_node_and_its_loss_is_no_fault_of_a_job(
    cluster, probes, monkeypatch
):
    monkeypatch.setattr(attempts, "_TRIES", 1)
    late, workers = cluster.add_node(num_cpus=1, **cluster.plain), cluster.workers
    wait_until(lambda: workers.size == 4)
    jobs = [workers.submit(probes.meet, str(Path.cwd()), 4, late.node_id) for _ in range(4)]
    wait_until(lambda: len(list(Path().glob("met-*"))) == 4)
    cluster.remove_node(late, allow_graceful=False)
    assert {job.result() for job in jobs} == set(cluster.by_id)
    with pytest.raises(distrl.DistrlError, match="ended its Ray worker"):
        workers.submit(os._exit, 1).result()


def test_a_run_survives_the_loss_of_a_learners_node_and_of_the_only_gpu(
    cluster, probes, library, caplog
):
    Path("stall-learner").touch()
    gpu_node = next(iter(cluster.by_id))

    def remove_nodes():
        wait_until(lambda: list(Path().glob("stalled-*")))
        for node in {next(Path().glob("stalled-*")).name.split("-")[1], gpu_node}:
            cluster.remove_node(cluster.by_id[node], allow_graceful=False)

    with ThreadPoolExecutor() as threads:
        removal = threads.submit(remove_nodes)
        run = watched_transfer(probes, distrl.Library(), source="car")
    removal.result()
    assert run.target_steps == Path("tally").stat().st_size == 600
    assert nodes_of("trainer") - {gpu_node}
    assert caplog.text.count("no GPU left") == 1
