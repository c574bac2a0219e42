"""The rounds of an unfinished `add`, kept so that the same command can go on from them."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError

from distrl.core.transitions import Transitions
from distrl.sources.solvers import ActorCriticSolver, DiscreteSolver, Solver
from distrl.store.files import write_whole, writing_to
from distrl.store.tensors import decode_model, encode_model

# By the names that checkpoint files carry.
_SOLVERS = {"MenuSolver": DiscreteSolver, "ActorCriticSolver": ActorCriticSolver}
_NAMES = {kind: name for name, kind in _SOLVERS.items()}


@dataclass(frozen=True)
class Checkpoint:
    """One round of solving: its steps, the solver after it, and the check of its policy.

    Attributes:
        succeeded: whether the task said of each episode of the check that it was a success.
        number, course: count all of the task's rounds, and its solvers' turns, from 0.
        trace: a sum over the task's probe, by which a changed simulator is noticed.
    """

    steps: Transitions
    solver: Solver
    mean_return: float
    evaluation_steps: int
    seconds: float
    succeeded: bool = False
    number: int = 0
    course: int = 0
    trace: float = 0.0


class Checkpoints:
    """Those of one `request` for an entry, in a folder that the caller holds. They replace any
    other request's.

    `kept` ends before the first that is missing or damaged.
    """

    def __init__(self, folder: Path, request: str) -> None:
        self._folder, self._request, self.kept = folder, request, list[Checkpoint]()
        with suppress(OSError, KeyError, SafetensorError):
            while found := self._files(len(self.kept)):
                kind = _SOLVERS[found[0].stem.split("-")[2]]
                self.kept.append(decode_model(Checkpoint, found[0].read_bytes(), solver=kind))

    def keep(self, checkpoint: Checkpoint) -> None:
        """It takes the place of any with the same number or a later one."""
        number = checkpoint.number
        with writing_to(self._folder):
            earlier = {file for each in range(number) for file in self._files(each)}
            for file in self._all() - earlier:
                file.unlink(missing_ok=True)
            name = f"{number}-{self._request}-{_NAMES[type(checkpoint.solver)]}.safetensors"
            write_whole(self._folder / name, encode_model(checkpoint))
        self.kept[number:] = [checkpoint]

    def clear(self) -> None:
        with suppress(OSError):
            for file in self._all():
                file.unlink()

    def _all(self) -> set[Path]:
        return set(self._folder.glob("*.safetensors*"))

    def _files(self, number: int) -> list[Path]:
        return list(self._folder.glob(f"{number}-{self._request}-*.safetensors"))
