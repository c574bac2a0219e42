"""What measures and mappings work on."""

from dataclasses import dataclass

from distrl.alignment.phi import Phi
from distrl.alignment.probe import Probe
from distrl.alignment.source import Source
from distrl.core.samples import Experience
from distrl.core.transitions import Transitions


@dataclass(frozen=True)
class Pair:
    """A source, a target's real steps, those steps in whitened form, and the map between them."""

    source: Source
    experience: Experience
    probe: Probe
    phi: Phi

    @property
    def target_steps(self) -> Transitions:
        """The raw steps that `probe` holds."""
        return self.experience.steps[self.probe.rows]
