/* A pump fills the upper tank, which drains into the lower one. Both drain by Torricelli's law. */
#include <math.h>

#include "variables.h"

static const double GRAVITY = 9.81, CROSS_SECTION = 2.8e-3;

static double outflow(double outlet, double level)
{
    return outlet * sqrt(2 * GRAVITY * fmax(level, 0));
}

const char *equations(double v[], double time)
{
    const double between = outflow(v[upper_outlet], v[upper_level]);
    v[der_upper_level] = (v[pump_gain] * v[pump] - between) / CROSS_SECTION;
    v[der_lower_level] = (between - outflow(v[lower_outlet], v[lower_level])) / CROSS_SECTION;
    return 0;
}
