"""A Python module that needs NumPy alone."""

import ast
import inspect
import pprint
from typing import Any

from distrl.core import codec
from distrl.policies import runtime

_HEADER = '''"""A policy exported by distrl. It needs NumPy alone.

    policy.reset()                        # before each episode
    action = policy(observation)
    actions, state = predict(observations, state, episode_start)    # as in Stable-Baselines3

If the policy corrects your controller, first set `policy.baseline` to that controller.
"""
'''
_FOOTER = """policy = Runner(PROGRAM)
predict, reset = policy.predict, policy.reset
"""


def python_file(program: dict[str, Any]) -> str:
    code = []
    for module in (codec, runtime):
        source = inspect.getsource(module)
        lines = source.splitlines()[ast.parse(source).body[0].end_lineno :]
        code += [line for line in lines if not line.startswith("from distrl")]
    data = f"\n\nPROGRAM = {pprint.pformat(program, compact=True)}"
    return "\n".join([_HEADER.rstrip(), *code, data, _FOOTER])
