"""An FMU for co-simulation, as a task."""
