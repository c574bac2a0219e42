/* FMI 2 co-simulation for any plant of real variables, by the classical Runge-Kutta method. */
#include <stdlib.h>
#include <string.h>

#include "fmi2Functions.h"

typedef struct { double v[VARIABLE_COUNT], time; fmi2CallbackFunctions callbacks; } Plant;
const char *equations(double v[], double time);

static const double starts[] = {START_VALUES};
static const int states[][2] = {STATES_AND_DERIVATIVES};
enum { STATE_COUNT = sizeof states / sizeof *states, SUBSTEPS = 10 };

static fmi2Status checked(Plant *plant, const char *fault)
{
    if (!fault) return fmi2OK;
    plant->callbacks.logger(plant->callbacks.componentEnvironment, "plant", fmi2Error,
                            "logStatusError", "%s, at %g s", fault, plant->time);
    return fmi2Error;
}

fmi2Status fmi2DoStep(fmi2Component c, fmi2Real time, fmi2Real step, fmi2Boolean no_rollback)
{
    static const double ahead[] = {0, 0.5, 0.5, 1, 0}, weights[] = {1, 2, 2, 1};
    Plant *plant = c;
    const double h = step / SUBSTEPS;
    for (int n = 0; n < SUBSTEPS; n++, plant->time = time + n * h) {
        double trial[VARIABLE_COUNT], sums[STATE_COUNT] = {0};
        memcpy(trial, plant->v, sizeof trial);
        for (int stage = 0; stage < 4; stage++) {
            if (checked(plant, equations(trial, plant->time + ahead[stage] * h))) return fmi2Error;
            for (int i = 0; i < STATE_COUNT; i++) {
                const double slope = trial[states[i][1]];
                sums[i] += weights[stage] * slope;
                trial[states[i][0]] = plant->v[states[i][0]] + ahead[stage + 1] * h * slope;
            }
        }
        for (int i = 0; i < STATE_COUNT; i++) plant->v[states[i][0]] += h * sums[i] / 6;
    }
    return fmi2OK;
}

fmi2Status fmi2GetReal(fmi2Component c, const fmi2ValueReference vr[], size_t n, fmi2Real out[])
{
    Plant *plant = c;
    const char *fault = equations(plant->v, plant->time);
    for (size_t i = 0; i < n; i++) {
        if (vr[i] >= VARIABLE_COUNT) return checked(plant, "There is no such variable");
        out[i] = plant->v[vr[i]];
    }
    return checked(plant, fault);
}

fmi2Status fmi2SetReal(fmi2Component c, const fmi2ValueReference vr[], size_t n, const fmi2Real in[])
{
    for (size_t i = 0; i < n; i++) {
        if (vr[i] >= VARIABLE_COUNT) return checked(c, "There is no such variable");
        ((Plant *)c)->v[vr[i]] = in[i];
    }
    return fmi2OK;
}

fmi2Status fmi2Reset(fmi2Component c)
{
    memcpy(((Plant *)c)->v, starts, sizeof starts);
    return fmi2OK;
}

fmi2Component fmi2Instantiate(fmi2String name, fmi2Type type, fmi2String guid, fmi2String resources,
                              const fmi2CallbackFunctions *callbacks, fmi2Boolean visible, fmi2Boolean log)
{
    Plant *plant = calloc(1, sizeof *plant);
    if (!plant) return NULL;
    memcpy(&plant->callbacks, callbacks, sizeof *callbacks);
    fmi2Reset(plant);
    return plant;
}

fmi2Status fmi2SetupExperiment(fmi2Component c, fmi2Boolean has_tolerance, fmi2Real tolerance,
                               fmi2Real start, fmi2Boolean has_stop, fmi2Real stop)
{
    ((Plant *)c)->time = start;
    return fmi2OK;
}

void fmi2FreeInstance(fmi2Component c) { free(c); }
const char *fmi2GetTypesPlatform(void) { return fmi2TypesPlatform; }
const char *fmi2GetVersion(void) { return fmi2Version; }
fmi2Status fmi2EnterInitializationMode(fmi2Component c) { return fmi2OK; }
fmi2Status fmi2ExitInitializationMode(fmi2Component c) { return fmi2OK; }
fmi2Status fmi2Terminate(fmi2Component c) { return fmi2OK; }
fmi2Status fmi2SetDebugLogging(fmi2Component c, fmi2Boolean on, size_t n, const fmi2String kinds[]) { return fmi2OK; }

/* The standard asks for these to exist, even where they only refuse. */
static fmi2Status refuse(fmi2Component c) { return checked(c, "This FMU does not support that call"); }
#define REFUSED(name) extern __typeof__(name) name __attribute__((alias("refuse")));
#pragma GCC diagnostic ignored "-Wattribute-alias"
REFUSED(fmi2GetInteger) REFUSED(fmi2GetBoolean) REFUSED(fmi2GetString)
REFUSED(fmi2SetInteger) REFUSED(fmi2SetBoolean) REFUSED(fmi2SetString)
REFUSED(fmi2GetFMUstate) REFUSED(fmi2SetFMUstate) REFUSED(fmi2FreeFMUstate)
REFUSED(fmi2SerializedFMUstateSize) REFUSED(fmi2SerializeFMUstate) REFUSED(fmi2DeSerializeFMUstate)
REFUSED(fmi2GetDirectionalDerivative) REFUSED(fmi2SetRealInputDerivatives)
REFUSED(fmi2GetRealOutputDerivatives) REFUSED(fmi2CancelStep) REFUSED(fmi2GetStatus)
REFUSED(fmi2GetRealStatus) REFUSED(fmi2GetIntegerStatus) REFUSED(fmi2GetBooleanStatus)
REFUSED(fmi2GetStringStatus)
