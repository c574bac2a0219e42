"""Builds an FMU with gcc, standing in for a modelling tool's export: python build.py [FOLDER]

The folder, which is this one by default, holds a plant's modelDescription.xml and IDENTIFIER.c.
That file includes "variables.h", which names each value reference, and defines

    const char *equations(double v[], double time)

to compute the derivatives and the outputs. It returns 0, or a message if it cannot.
IDENTIFIER.fmu is written to the working folder.
"""

import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import fmpy

HERE = Path(__file__).parent


def build(plant: Path = HERE, out: Path = Path()) -> Path:
    description = fmpy.read_model_description(plant)
    name, variables = description.coSimulation.modelIdentifier, description.modelVariables
    names = (
        f"{re.sub(r'[^A-Za-z0-9]+', '_', v.name).strip('_')} = {v.valueReference}"
        for v in variables
    )
    starts = (f"[{v.valueReference}] = {v.start or 0}" for v in variables)
    states = (
        f"{{{v.derivative.valueReference}, {v.valueReference}}}" for v in variables if v.derivative
    )
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "variables.h").write_text(f"enum {{ {', '.join(names)} }};\n")
        flags = [
            f"-DVARIABLE_COUNT={max(v.valueReference for v in variables) + 1}",
            f"-DSTART_VALUES={', '.join(starts)}",
            f"-DSTATES_AND_DERIVATIVES={', '.join(states)}",
            f"-I{scratch}",
            f"-I{Path(fmpy.__file__).parent / 'c-code'}",
        ]
        binary, sources = Path(scratch, "plant.so"), [plant / f"{name}.c", HERE / "cosimulation.c"]
        line = ["gcc", "-O2", "-shared", "-fPIC", "-Wl,-Bsymbolic", *flags, *sources]
        subprocess.run([*line, "-lm", "-o", binary], check=True)
        files = {
            "modelDescription.xml": plant / "modelDescription.xml",
            f"binaries/{fmpy.platform}/{name}.so": binary,
        }
        with zipfile.ZipFile(fmu := out / f"{name}.fmu", "w") as archive:
            for inside, file in files.items():
                # With no dates in it, the same plant gives the same hash.
                archive.writestr(zipfile.ZipInfo(inside), file.read_bytes())
    return fmu


if __name__ == "__main__":
    print(build(*map(Path, sys.argv[1:2])))
