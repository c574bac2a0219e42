"""The benchmark's library and targets. No target is itself in the library."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from benchmarks.worlds import Disguise, Linear, acrobot, family, make, opposite, sensor_spread

_REAL = {
    "acrobot": partial(acrobot, 1.3, 0.17),
    "car": partial(family, "MountainCar", force=0.0012, gravity=0.003, time_step=0.8),
    "balance": partial(family, "PendulumBalance"),
    "pendulum": partial(make, "Pendulum-v1", g=8.0),
    "swingup": partial(family, "PendulumSwingUp"),
    "cartpole": partial(family, "CartPoleBalance", half_length=0.7, force=12.0, time_step=0.025),
    "cartswing": partial(family, "CartPoleSwingUp"),
    "mass": partial(family, "SingleMass"),
    "doublemass": partial(family, "DoubleMass"),
    "car-strong": partial(family, "MountainCar", force=0.0016, gravity=0.0027),
    "balance-short": partial(family, "PendulumBalance", length=0.7, torque=2.5),
    "cartpole-heavy": partial(family, "CartPoleBalance", pole_mass=0.4, half_length=1.0),
    "lander": partial(make, "LunarLander-v3", gravity=-8.5, enable_wind=True, wind_power=6.0),
}
_OPPOSED = ("acrobot", "car", "pendulum", "swingup", "cartpole", "mass")
_LINEAR = [
    ("stay", 2, 2), ("stay", 4, 2), ("leave", 2, 3),
    ("leave", 6, 3), ("cost", 2, 3), ("cost", 3, 3),
]  # fmt: skip

SOURCES = (
    _REAL
    | {f"opposite-{name}": partial(opposite, _REAL[name]) for name in _OPPOSED}
    | {
        f"linear-{goal}-{size}": partial(Linear, size, actions, goal, seed)
        for seed, (goal, size, actions) in enumerate(_LINEAR)
    }
)


@dataclass(frozen=True)
class Target:
    """`exclude` hides sources from it."""

    name: str
    group: str
    family: str
    plain: Callable
    quirks: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    @property
    def budget(self):
        return {"hostile": 10_000, "harder": 20_000}.get(self.group, 3000)

    def disguised(self, seed):
        return Disguise(self.plain(), sensor_spread(self.plain), seed, self.quirks)


def _targets(plain):
    """The same suite around either set of physics."""
    cars, acrobots = ("car", "car-strong", "opposite-car"), ("acrobot", "opposite-acrobot")
    poles, balances = ("cartpole*", "opposite-cartpole", "cartswing"), ("balance*",)
    pendulums, masses = ("pendulum", "swingup", "cartswing"), ("mass", "doublemass")

    def target(name, group, kind, physics=None, **options):
        return Target(name, group, kind, plain[physics or kind], **options)

    return [
        target("cart-pole", "kin", "cart-pole"),
        target("cart-pole, noisy", "kin", "cart-pole", "other cart-pole", quirks=("noisy",)),
        target("acrobot", "kin", "acrobot"),
        target("car", "kin", "car"),
        target("car, continuous", "kin", "car", "continuous car", quirks=("constant",)),
        target("pendulum", "kin", "pendulum"),
        target("swing-up, noisy", "kin", "pendulum", "swing-up", quirks=("noisy", "duplicate")),
        target("balance, idle sensor", "kin", "balance", quirks=("idle",)),
        target("mass, idle sensor", "kin", "mass", quirks=("idle", "constant")),
        target("cart-pole swing-up", "kin", "cart-pole swing-up"),
        target("car to acrobot", "stranger", "acrobot", exclude=acrobots),
        target("acrobot to car", "stranger", "car", exclude=cars),
        target("balance to cart-pole", "stranger", "cart-pole", exclude=poles),
        target("cart-pole to MuJoCo", "stranger", "MuJoCo pendulum"),
        target("single to double mass", "stranger", "double mass", exclude=("doublemass",)),
        target("lander", "harder", "lander", quirks=("shuffle-only",)),
        target(
            "cart-pole, nearest is opposed", "hostile", "cart-pole",
            exclude=("cartpole*", *balances, "linear-stay-*", "opposite-car", "opposite-acrobot"),
        ),
        target(
            "pendulum, nearest is opposed", "hostile", "pendulum",
            exclude=(*pendulums, *masses, "linear-cost-*"),
        ),
        target(
            "double mass, nothing alike", "hostile", "double mass",
            exclude=(*pendulums, *masses, "linear-cost-*", "opposite-*"),
        ),
    ]  # fmt: skip


# The loop's design and constants were chosen on these, with seeds below 100.
TUNING = _targets(
    {
        "cart-pole": partial(family, "CartPoleBalance", half_length=0.4, force=8.0),
        "other cart-pole": partial(family, "CartPoleBalance", half_length=0.9, cart_mass=1.3),
        "acrobot": partial(acrobot, 0.85, 0.22),
        "car": partial(family, "MountainCar", force=0.0009, gravity=0.0022, time_step=1.1),
        "continuous car": partial(make, "MountainCarContinuous-v0", goal_velocity=0.01),
        "pendulum": partial(make, "Pendulum-v1", g=11.0),
        "swing-up": partial(family, "PendulumSwingUp", length=1.2, torque=2.6, time_step=0.06),
        "balance": partial(family, "PendulumBalance", length=2.0, damping=0.3, time_step=0.03),
        "mass": partial(family, "SingleMass", stiffness=7.0, damping=0.8, time_step=0.025),
        "cart-pole swing-up": partial(family, "CartPoleSwingUp", half_length=0.6, time_step=0.025),
        "MuJoCo pendulum": partial(
            make, "InvertedPendulum-v5", frame_skip=1, max_episode_steps=500
        ),
        "double mass": partial(family, "DoubleMass", coupling=26.0, stiffness=4.0),
        "lander": partial(make, "LunarLander-v3", gravity=-11.0),
    }
)
# The reported figures come from these, with seeds from 101.
REPORTING = _targets(
    {
        "cart-pole": partial(make, "CartPole-v1"),
        "other cart-pole": partial(family, "CartPoleBalance", half_length=0.6, time_step=0.03),
        "acrobot": partial(make, "Acrobot-v1"),
        "car": partial(make, "MountainCar-v0"),
        "continuous car": partial(make, "MountainCarContinuous-v0"),
        "pendulum": partial(make, "Pendulum-v1"),
        "swing-up": partial(family, "PendulumSwingUp", mass=0.8, torque=1.8, time_step=0.04),
        "balance": partial(family, "PendulumBalance", length=1.1, torque=6.0, time_step=0.015),
        "mass": partial(family, "SingleMass", mass=1.4, stiffness=4.0, time_step=0.03),
        "cart-pole swing-up": partial(family, "CartPoleSwingUp", half_length=0.4, time_step=0.022),
        "MuJoCo pendulum": partial(make, "InvertedPendulum-v5"),
        "double mass": partial(
            family, "DoubleMass", inner_mass=0.7, coupling=16.0, time_step=0.025
        ),
        "lander": partial(make, "LunarLander-v3"),
    }
)
# Gymnasium's own tasks among the kin, for the comparison with the peer.
PEER_TARGETS = {
    "CartPole-v1": "cart-pole",
    "Acrobot-v1": "acrobot",
    "MountainCar-v0": "car",
    "Pendulum-v1": "pendulum",
}
