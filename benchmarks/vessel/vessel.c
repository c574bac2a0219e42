/* A slow valve lets hot water into a jacket, which heats a vessel that has a cold feed. */
#include "variables.h"

static const double SUPPLY = 130, FEED = 20, JACKET_CAPACITY = 40, VALVE_SECONDS = 6;

const char *equations(double v[], double time)
{
    const double supplied = v[valve_size] * v[opening] * v[opening] * (SUPPLY - v[jacket]);
    const double given = v[transfer] * (v[jacket] - v[contents]);
    v[der_opening] = (v[valve] - v[opening]) / VALVE_SECONDS;
    v[der_jacket] = (supplied - given) / JACKET_CAPACITY;
    v[der_contents] = (given - v[feed] * (v[contents] - FEED)) / v[capacity];
    return 0;
}
