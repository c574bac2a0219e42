"""What can be known of a task, and refused, before its first step."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from typing import Self

from distrl.alignment.hints import check_known_pairs
from distrl.alignment.unchanged import same_shape
from distrl.core.errors import InputError
from distrl.core.privileges import FiniteModel, Outline
from distrl.core.secrets import masked
from distrl.core.settings import Settings
from distrl.envs.checked import CheckedEnv
from distrl.envs.kept import Kept
from distrl.envs.privileged import simulates, transition_table
from distrl.envs.spaces import Spaces
from distrl.envs.task import Recipe
from distrl.envs.watchdog import Result, watched
from distrl.logs.log import Log
from distrl.logs.names import listed, order_by_name, require_controls_in_order
from distrl.operations.resolve import Resolved
from distrl.store.manifests import TASK_LABELS, EntryManifest, StoredTask
from distrl.store.tasks import files_used, outline, stored_log, stored_task
from distrl.transfer.recorded_steps import require_enough, require_rewards
from distrl.transfer.rounds import Privileges


@dataclass(frozen=True)
class Inspected:
    """A task that has been looked at.

    Attributes:
        described: what was known of it before its first step.
        kept: holds the environment that was inspected, for the one work that will use it.
    """

    task: Resolved
    described: StoredTask
    outline: Outline
    stored_table: FiniteModel | None = None
    kept: Kept | None = None
    time_limit: int | None = None

    @classmethod
    def of(cls, task: Resolved, settings: Settings, keep: ExitStack | None = None) -> "Inspected":
        """With `keep`, the environment stays open until it is used, or that stack is closed."""
        if isinstance(task, Log):
            require_enough(task)
            return cls(task, stored_log(task), outline(task.name, stored_log(task)))
        kept = (
            keep.enter_context(Kept(settings.step_timeout)) if keep and task.live is None else None
        )

        def look(env: CheckedEnv) -> "Inspected":
            env.spaces.require_bounded_actions(task.name)
            stored, copyable = stored_task(task, env), task.live is None and not task.safety
            shape = outline(task.name, stored, copyable and simulates(env))
            return cls(task, stored, shape, None, kept, env.time_limit)

        def look_and_close() -> "Inspected":
            with task.build() as env:
                return look(env)

        if kept:
            return kept.hold(task.build, look)
        return (
            watched(look_and_close, settings.step_timeout)
            if task.live is None
            else look_and_close()
        )

    @property
    def stored(self) -> StoredTask:
        """What rebuilds it, with the files that it has used by now."""
        if isinstance(self.task, Log):
            return self.described
        return self.described.model_copy(update=files_used(self.task))

    @property
    def identity(self) -> str:
        """Text that changes with the task or its code, and not with how far it has run."""
        code = self.task.code if isinstance(self.task, Recipe) else None
        files = {name: masked(text) for name, text in code.files.items()} if code else {}
        known = self.described.model_dump(exclude={"code", "data", "routes", *TASK_LABELS})
        return repr((known, files))

    @property
    def name(self) -> str:
        return self.task.name

    @property
    def live(self) -> bool:
        return isinstance(self.task, Recipe) and self.task.live is not None

    @property
    def spaces(self) -> Spaces:
        return Spaces.from_description(self.described.spaces)

    def require_rewards(self) -> None:
        if isinstance(self.task, Log):
            require_rewards(self.task)

    def sources(self, manifests: Sequence[EntryManifest], same_sensors: bool) -> dict[str, str]:
        """The content hash of each source that it may use."""
        if same_sensors:
            manifests = [m for m in manifests if same_shape(outline(m.name, m.task), self.outline)]
            for manifest in manifests:
                self._require_same_order(manifest)
        return {manifest.name: manifest.content_hash for manifest in manifests}

    def require_sources(self, manifests: Sequence[EntryManifest], same_sensors: bool) -> None:
        if not self.sources(manifests, same_sensors):
            raise InputError(
                f"--same-sensors needs a source with the {self.spaces.sensors} sensors and the "
                f"actions of '{self.name}', and none has them. `distrl list` shows the sources."
            )

    def _require_same_order(self, source: EntryManifest) -> None:
        ours, theirs = self.outline.sensor_names, source.task.sensor_names
        owners = f"'{self.name}'", f"the source '{source.name}'"
        if (order := order_by_name(ours, theirs, owners)[0]) != sorted(order):
            raise InputError(
                f"--same-sensors pairs sensors by their places, but {owners[0]} has {listed(ours)} "
                f"and {owners[1]} has {listed(theirs)}. Put them in one order, or drop the flag."
            )
        require_controls_in_order(self.described.control_names, source.task.control_names, owners)

    def renamed(self, name: str) -> Self:
        return replace(
            self, task=replace(self.task, name=name), outline=replace(self.outline, name=name)
        )

    def open(self) -> AbstractContextManager[CheckedEnv | Log]:
        if isinstance(self.task, Log):
            return nullcontext(self.task)
        return self.kept.take() if self.kept else self.task.build()

    def hosted(self, work: Callable[[], Result]) -> Callable[[], Result]:
        """`work`, which calls `open`, in the thread where that may be done."""
        return self.kept.hosted(work) if self.kept else work

    def check(
        self, methods: Sequence[object], sources: Sequence[EntryManifest], settings: Settings
    ) -> None:
        """Let each method that has a `check` refuse a combination that cannot work."""
        checks = [method.check for method in methods if hasattr(method, "check")]
        if checks := checks + [check_known_pairs] * bool(settings.known_pairs and sources):
            outlines = [outline(source.name, source.task) for source in sources]
            for check in checks:
                check(self.outline, outlines, settings)

    def privileges(
        self, opened: CheckedEnv | Log, methods: Sequence[object], settings: Settings
    ) -> Privileges:
        """Only what one of the methods asks for."""
        reads_table, needs_simulator = (
            any(getattr(method, wish, False) for method in methods)
            for wish in ("reads_table", "needs_simulator")
        )
        table = None
        if reads_table:
            table = (
                transition_table(opened) if isinstance(opened, CheckedEnv) else self.stored_table
            )
        return Privileges(
            self.outline.sensor_names,
            table,
            self.task.build if needs_simulator and isinstance(self.task, Recipe) else None,
            settings.known_pairs,
        )
