"""Two control loops from other packages, and the PI controllers that an engineer would give them.

Each constructor's defaults are the nominal simulator. The sensor under control comes first, and
its set-point last.
"""

from collections import deque

import gymnasium as gym
import numpy as np


class Motor(gym.Env):
    """The current loop of gym-electric-motor's DC motor, for 100 steps of 0.1 ms.

    Currents are shares of the 210 A at which the drive trips, which ends the episode. The action
    is the duty cycle, and a step costs half of the current's error.
    """

    sensor_names = ("current", "setpoint")
    observation_space = gym.spaces.Box(-2, 2, (2,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, resistance=0.016, inductance=2e-4, flux=0.165, delay=0, noise=0.0):
        import gym_electric_motor
        from gym_electric_motor.reference_generators import ConstReferenceGenerator

        self._delay, self._noise = delay, noise
        self._reference = ConstReferenceGenerator("i", 0.0)
        self._drive = gym_electric_motor.make(
            "Cont-CC-PermExDc-v0",
            motor={"motor_parameter": {"r_a": resistance, "l_a": inductance, "psi_e": flux}},
            reference_generator=self._reference,
            visualization=(),
        ).unwrapped

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._setpoint = self._reference._reference_value = self.np_random.uniform(-0.45, 0.45)
        self._on_the_way, self._age = deque([0.0] * self._delay), 0
        (state, _), _ = self._drive.reset()
        return self._observed(state), {}

    def step(self, action):
        self._on_the_way.append(float(action[0]))
        self._age += 1
        (state, _), reward, tripped, *_ = self._drive.step(np.array([self._on_the_way.popleft()]))
        return self._observed(state), float(reward), bool(tripped), self._age == 100, {}

    def _observed(self, state):
        return np.float32([self.np_random.normal(state[2], self._noise), self._setpoint])


class Reactor(gym.Env):
    """pc-gym's stirred tank with an exothermic reaction, for 60 steps of 25 seconds.

    The action is the coolant's temperature in kelvin. A step costs ten times the error of the
    concentration in mol/L. At 345 K the reaction runs away, which ends the episode and costs 60.
    `noise` is the deviation of the concentration's sensor, and the thermometer's is 50 times it.
    """

    sensor_names = ("concentration", "temperature", "setpoint")
    observation_space = gym.spaces.Box(np.float32([0, 280, 0]), np.float32([2, 500, 2]))
    action_space = gym.spaces.Box(295, 302, (1,), np.float32)

    def __init__(self, cooling=5e4, feed=1.0, inlet=350.0, delay=0, noise=0.0):
        from pcgym.model_classes import cstr

        self._rates = cstr(UA=cooling, Caf=feed, Ti=inlet, int_method="casadi")
        self._delay, self._noise = delay, noise * np.array([1, 50])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._state = self.np_random.uniform([0.84, 320], [0.92, 325])
        self._setpoint = self.np_random.uniform(0.86, 0.91)
        self._on_the_way, self._age = deque([298.0] * self._delay), 0
        return self._observed(), {}

    def step(self, action):
        self._on_the_way.append(float(action[0]))
        self._age += 1
        coolant, minutes = np.array([[self._on_the_way.popleft()]]), 25 / 60 / 5

        def slope(state):
            return np.hstack(self._rates(state, coolant))

        for _ in range(5):
            midpoint = self._state + minutes / 2 * slope(self._state)
            self._state = self._state + minutes * slope(midpoint)
            if runaway := bool(self._state[1] > 345):
                break
        cost = 10 * abs(self._state[0] - self._setpoint) + 60 * runaway
        return self._observed(), -float(cost), runaway, self._age == 60, {}

    def _observed(self):
        return np.float32([*self.np_random.normal(self._state, self._noise), self._setpoint])


class PI:
    """It starts from the action `bias`, and stops integrating while the action is at a limit."""

    def __init__(self, gain, integral_gain, bias, space):
        self._gains, self._bias, self._space = (gain, integral_gain), bias, space
        self.reset()

    def reset(self):
        self._sum = 0.0

    def __call__(self, observation):
        error = float(observation[-1] - observation[0])
        wanted = self._bias + np.dot(self._gains, (error, self._sum))
        action = np.clip([wanted], self._space.low, self._space.high)
        self._sum += error * (action[0] == wanted)
        return action
