"""A motor as an FMU of either version, with every kind of variable and every way of stopping."""

import json
import subprocess
import tempfile
import zipfile
from functools import cache
from pathlib import Path

import fmpy
from fmpy.fmi2 import FMU2Slave
from fmpy.fmi3 import FMU3Slave

_INPUT, _OUTPUT = 'causality="input"', 'causality="output"'
_PARAMETER, _DISCRETE = 'causality="parameter" variability="fixed"', ' variability="discrete"'
# The name, the type in FMI 3, the role, the start values and the rest. Each element of an array
# takes one value reference.
VARIABLES = [
    ("voltage", "Float64", _INPUT, [0], 'unit="V" min="-12" max="12"'),
    ("speed", "Float64", _OUTPUT + ' initial="exact"', [0], 'declaredType="Speed"'),
    ("der(speed)", "Float64", "", [], 'derivative="{speed}"'),
    ("current", "Float32", _OUTPUT, [], 'unit="A"'),
    ("fast", "Boolean", _OUTPUT + _DISCRETE, [], ""),
    ("gear", "Int32", _INPUT + _DISCRETE, [1], 'min="1" max="3"'),
    ("brake", "Boolean", _INPUT + _DISCRETE, [0], ""),
    ("load", "Float64", _INPUT, [0, 0], ""),
    ("weights", "Float64", _PARAMETER, [1, 2], ""),
    ("resistance", "Float64", _PARAMETER, [1], 'unit="Ohm" min="0"'),
    ("efficiency", "Float64", _PARAMETER, [0.9], 'min="0" max="1"'),
    ("ambient", "Float64", _PARAMETER, [300], 'unit="K"'),
    ("actuator.k", "Float64", _PARAMETER, [2], ""),
    ("stop_at", "Float64", _PARAMETER, [1e9], ""),
    ("fault_at", "Float64", _PARAMETER, [1e9], ""),
]
_SOURCE = """
#include <stdlib.h>
#include <string.h>
enum { VOLTAGE, SPEED, ACCELERATION, CURRENT, FAST, GEAR, BRAKE, LOAD, WEIGHTS = 9, RESISTANCE = 11,
       EFFICIENCY, AMBIENT, K, STOP_AT, FAULT_AT, COUNT };
typedef struct { double v[COUNT]; void (*log)(void *, ...); } Motor;
static Motor only;

static Motor *made(void *log) {
    const double starts[] = {0, 0, 0, 0, 0, 1, 0, 0, 0, 1, 2, 1, 0.9, 300, 2, 1e9, 1e9};
    Motor *m = ONCE ? &only : malloc(sizeof *m);
    memcpy(m->v, starts, sizeof starts);
    m->log = log;
    return m;
}
static double *solved(Motor *m) {
    double *v = m->v, load = v[WEIGHTS] * v[LOAD] + v[WEIGHTS + 1] * v[LOAD + 1];
    v[CURRENT] = (v[VOLTAGE] + 1 - 0.5 * v[SPEED]) / (v[RESISTANCE] * v[AMBIENT] / 300);
    v[ACCELERATION] = v[K] * v[EFFICIENCY] * v[GEAR] * v[CURRENT] * !v[BRAKE] - load;
    v[FAST] = v[SPEED] > 5;
    return v;
}
static int stepped(Motor *m, double time, double step) {
    m->v[SPEED] += step * solved(m)[ACCELERATION];
    return time + step > m->v[STOP_AT];
}
#define EACH for (size_t i = 0, at = 0; i < n; i++) \\
    for (int j = 0; j <= (VERSION == 3 && (r[i] == LOAD || r[i] == WEIGHTS)); j++, at++)
#define ACCESS(get, set, T) \\
    int get(Motor *m, int *r, size_t n, T *x) { EACH x[at] = solved(m)[r[i] + j]; return 0; } \\
    int set(Motor *m, int *r, size_t n, T *x) { EACH m->v[r[i] + j] = x[at]; return 0; }
#if VERSION == 2
ACCESS(fmi2GetReal, fmi2SetReal, double)
ACCESS(fmi2GetInteger, fmi2SetInteger, int)
ACCESS(fmi2GetBoolean, fmi2SetBoolean, int)
void *fmi2Instantiate(char *name, int type, char *guid, char *where, void **callbacks) {
    return made(callbacks[0]);
}
void fmi2FreeInstance(Motor *m) { if (!ONCE) free(m); }
int fmi2GetBooleanStatus(Motor *m, int kind, int *value) { *value = kind == 3; return 0; }
int fmi2DoStep(Motor *m, double time, double step) {
    if (time < m->v[FAULT_AT]) return 2 * stepped(m, time, step);
    m->log(0, "motor", 3, "error", "No convergence after %d iterations", 50);
    return 3;
}
#else
ACCESS(fmi3GetFloat64, fmi3SetFloat64, double)
ACCESS(fmi3GetFloat32, fmi3SetFloat32, float)
ACCESS(fmi3GetInt32, fmi3SetInt32, int)
ACCESS(fmi3GetBoolean, fmi3SetBoolean, _Bool)
void *fmi3InstantiateCoSimulation(char *name, char *token, char *where, _Bool a, _Bool b, _Bool c,
                                  _Bool d, void *r, size_t n, void *environment, void *log) {
    return made(log);
}
void fmi3FreeInstance(Motor *m) { if (!ONCE) free(m); }
int fmi3DoStep(Motor *m, double time, double step, _Bool a, _Bool *event, _Bool *over) {
    if (time < m->v[FAULT_AT]) return *over = stepped(m, time, step), 0;
    m->log(0, 3, "error", "No convergence after 50 iterations");
    return 3;
}
#endif
"""
TASK = {
    "path": "motor.fmu",
    "step": 0.02,
    "max_episode_steps": 50,
    "observations": ["speed", "current"],
    "actions": {"voltage": [-12, 12]},
    "set_points": {"goal": [5, 20]},
    "reward": "-abs(speed - goal)",
    "fails": "abs(current) > 30",
}


@cache
def _binary(version, once):
    """Like many real FMUs, it refuses to be reset."""
    names = (name for name in dir(FMU2Slave if version == 2 else FMU3Slave) if name[:3] == "fmi")
    rest = "".join(
        f"int {name}() {{ return {3 * name.endswith('Reset')}; }}\n"
        for name in names
        if not any(name + end in _SOURCE for end in "(,")
    )
    with tempfile.TemporaryDirectory() as folder:
        line = ["gcc", "-shared", "-fPIC", f"-DVERSION={version}", f"-DONCE={once:d}", "-xc", "-"]
        subprocess.run([*line, "-o", f"{folder}/so"], input=_SOURCE + rest, text=True, check=True)
        return Path(folder, "so").read_bytes()


def _variables(version):
    reference = 0
    for name, kind, role, starts, rest in VARIABLES:
        rest, size = rest.format(speed=2 if version == 2 else 1), len(starts)
        if version == 3:
            start = f'start="{" ".join(map(str, starts))}"' * bool(starts)
            inner = '<Dimension start="2"/>' * (size == 2)
            yield f'<{kind} name="{name}" valueReference="{reference}" {role} {start} {rest}>'
            yield f"{inner}</{kind}>"
        for index in range(max(size, 1) * (version == 2)):
            own = {"Int32": "Integer", "Boolean": "Boolean"}.get(kind, "Real")
            start = f'start="{starts[index]}"' if starts else ""
            element = f"{name}[{index + 1}]" if size == 2 else name
            yield f'<ScalarVariable name="{element}" valueReference="{reference + index}" {role}>'
            yield f"<{own} {start} {rest}/></ScalarVariable>"
        reference += max(size, 1)


def write_motor(path="motor.fmu", version=2, once=False, kind="CoSimulation", **changes):
    """`changes` may give another `platform` or `binary`, and `more` files."""
    speed = 'unit="rad/s" min="-50" max="50"'
    types = f'<SimpleType name="Speed"><Real {speed}/></SimpleType>'
    description = f"""<fmiModelDescription fmiVersion="{version}.0" modelName="motor" guid="0"
        instantiationToken="0">
      <{kind} modelIdentifier="motor" canBeInstantiatedOnlyOncePerProcess="{str(once).lower()}"/>
      <TypeDefinitions>{types if version == 2 else f'<Float64Type name="Speed" {speed}/>'}
      </TypeDefinitions>
      <DefaultExperiment stopTime="2" stepSize="0.02"/>
      <ModelVariables>{"".join(_variables(version))}</ModelVariables><ModelStructure/>
    </fmiModelDescription>"""
    platform = changes.get("platform", fmpy.platform if version == 2 else fmpy.platform_tuple)
    files = {
        "modelDescription.xml": description,
        f"binaries/{platform}/motor.so": changes.get("binary") or _binary(version, once),
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (files | changes.get("more", {})).items():
            archive.writestr(name, content)


def write_task(file="motor.yaml", top=None, **changes):
    Path(file).write_text(json.dumps({"fmu": TASK | changes} | (top or {})))
    return str(file)
