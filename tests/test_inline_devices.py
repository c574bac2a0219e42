"""Without Ray, only a job that trains is given the GPU, and only if the user allows it."""

from contextvars import Context

import pytest

from distrl.cluster.inline import InlineWorkers
from distrl.dynamics.devices import device_name


@pytest.mark.parametrize(("allowed", "trainers"), [(True, "a card"), (False, "cpu")])
def test_a_gpu_goes_only_to_a_trainer_that_may_have_one(monkeypatch, allowed, trainers):
    monkeypatch.setattr("distrl.dynamics.devices.gpu_fault", lambda: None)
    monkeypatch.setattr("torch.cuda.get_device_name", lambda: "a card")
    workers, context = InlineWorkers(use_gpu=allowed), Context()
    jobs = [context.run(workers.submit, device_name, trainer=t) for t in (False, True, False)]
    assert [job.result() for job in jobs] == ["cpu", trainers, "cpu"]
