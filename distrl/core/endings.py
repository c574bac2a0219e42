"""Which terminations are goals and which are failures, and what a failure costs."""

from typing import Literal, TypeAlias

Ending: TypeAlias = Literal["goal", "failure"]
