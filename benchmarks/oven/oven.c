/* An element heats a load, which loses heat through a wall that no sensor shows. */
#include <math.h>

#include "variables.h"

static const double ELEMENT_CAPACITY = 400, WALL_CAPACITY = 4000, WALL_LOSS = 8, ROOM = 20;
static const double RADIATION = 5.67e-8 * 0.05, ZERO = 273.15;

const char *equations(double v[], double time)
{
    const double radiated = RADIATION * (pow(v[element] + ZERO, 4) - pow(v[load] + ZERO, 4));
    const double given = v[coupling] * (v[element] - v[load]) + radiated;
    const double lost = v[leakage] * (v[load] - v[wall]);
    v[der_element] = (v[rating] * v[duty] - given) / ELEMENT_CAPACITY;
    v[der_load] = (given - lost) / v[capacity];
    v[der_wall] = (lost - WALL_LOSS * (v[wall] - ROOM)) / WALL_CAPACITY;
    return 0;
}
