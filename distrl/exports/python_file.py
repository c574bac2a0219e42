"""A Python module that needs NumPy alone."""

import ast
import inspect
import pprint
from typing import Any

from distrl.core import codec
from distrl.exports.labels import Labels
from distrl.policies import runtime

_HEADER = '''"""A policy exported by distrl. It needs NumPy alone.

    policy.reset()                        # before each episode
    action = policy(observation)
    actions, state = predict(observations, state, episode_start)    # as in Stable-Baselines3

After a call, `policy.status` is 2 if an input was far outside what the policy was learned from.
If the policy corrects your controller, first set `policy.baseline` to that controller. If it was
learned behind an action filter, first set `policy.action_filter` to that function.
"""
'''
_FOOTER = """policy = Runner(PROGRAM)
predict, reset = policy.predict, policy.reset
"""


def python_file(program: dict[str, Any], labels: Labels) -> str:
    code = []
    for module in (codec, runtime):
        source = inspect.getsource(module)
        lines = source.splitlines()[ast.parse(source).body[0].end_lineno :]
        code += [line for line in lines if not line.startswith("from distrl")]
    values = {name.upper(): value for name, value in vars(labels).items()} | {"PROGRAM": program}
    data = [f"{name} = {pprint.pformat(value, compact=True)}" for name, value in values.items()]
    return "\n".join([_HEADER.rstrip(), *code, "\n", *data, _FOOTER])
