"""Exported files, run as their users would run them."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime


class Compiled:
    """An exported C file, as a policy of up to two controls."""

    def __init__(self, file, baseline=None, controls=1):
        file, flags = Path(file).absolute(), "-std=c99 -pedantic -Wall -Wextra -Werror -O2"
        built = file.with_suffix(".so")
        subprocess.run(
            ["gcc", *flags.split(), "-shared", "-fPIC", file, "-o", built, "-lm"], check=True
        )
        assert "alloc(" not in file.read_text()
        self._reset, self.step = (ctypes.CDLL(built)[f"{file.stem}_{f}"] for f in ("reset", "step"))
        self._state, self._baseline, self._controls = np.ones(600), baseline, controls

    def reset(self):
        self._reset(self._state.ctypes)
        getattr(self._baseline, "reset", int)()

    def __call__(self, observation):
        inputs = [observation, *([self._baseline(observation)] if self._baseline else [])]
        arrays = [
            self._state,
            *(np.array(each, float) for each in inputs),
            np.zeros(self._controls),
        ]
        self.status = self.step(*(array.ctypes for array in arrays))
        return None if self.status == 1 else arrays[-1]


class Session:
    """An exported ONNX file, as a policy."""

    def __init__(self, file, baseline=None):
        onnx.checker.check_model(file, full_check=True)
        self._session, self._baseline = onnxruntime.InferenceSession(file), baseline

    def reset(self):
        inputs = self._session.get_inputs()
        self.dtype = {"tensor(float)": np.float32, "tensor(double)": np.float64}[inputs[0].type]
        self._feed = {each.name: np.zeros((1, each.shape[1]), self.dtype) for each in inputs}

    def __call__(self, observation):
        self._feed["observation"][0] = observation
        if self._baseline:
            self._feed["baseline_action"][0] = self._baseline(observation)
        action, *state, status = self._session.run(None, self._feed)
        self.status = status.item()
        self._feed |= dict(zip(["state"], state, strict=False))
        return action[0]
