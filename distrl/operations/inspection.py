"""What can be known of a task, and refused, before its first step."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Self

from distrl.core.privileges import FiniteModel, Outline
from distrl.core.settings import Settings
from distrl.envs.checked import CheckedEnv
from distrl.envs.privileged import simulates, transition_table
from distrl.envs.spaces import Spaces
from distrl.envs.task import Recipe
from distrl.envs.watchdog import watched
from distrl.logs.log import Log
from distrl.loop.recorded_steps import require_enough
from distrl.loop.transfer import Privileges
from distrl.operations.resolve import Resolved
from distrl.store.manifests import EntryManifest, StoredTask
from distrl.store.tasks import outline, stored_log, stored_task


@dataclass(frozen=True)
class Inspected:
    task: Resolved
    stored: StoredTask
    outline: Outline
    stored_table: FiniteModel | None = None

    @classmethod
    def of(cls, task: Resolved, settings: Settings) -> "Inspected":
        if isinstance(task, Log):
            require_enough(task)
            return cls(task, stored_log(task), outline(task.name, stored_log(task)))

        def look() -> "Inspected":
            with task.build() as env:
                stored, copyable = stored_task(task, env), task.live is None and not task.safety
                return cls(task, stored, outline(task.name, stored, copyable and simulates(env)))

        return watched(look, settings.step_timeout) if task.live is None else look()

    @property
    def name(self) -> str:
        return self.task.name

    @property
    def live(self) -> bool:
        return isinstance(self.task, Recipe) and self.task.live is not None

    @property
    def spaces(self) -> Spaces:
        return Spaces.from_description(self.stored.spaces)

    def renamed(self, name: str) -> Self:
        return replace(
            self, task=replace(self.task, name=name), outline=replace(self.outline, name=name)
        )

    def open(self) -> AbstractContextManager[CheckedEnv | Log]:
        return nullcontext(self.task) if isinstance(self.task, Log) else self.task.build()

    def check(
        self, methods: Sequence[object], sources: Sequence[EntryManifest], settings: Settings
    ) -> None:
        """Let each method that has a `check` refuse a combination that cannot work."""
        if checks := [method.check for method in methods if hasattr(method, "check")]:
            outlines = [outline(source.name, source.task) for source in sources]
            for check in checks:
                check(self.outline, outlines, settings)

    def privileges(self, opened: CheckedEnv | Log, methods: Sequence[object]) -> Privileges:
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
        )
