/* Reads a line of sensors at each step, and prints the pump's voltage. */
#include <stdio.h>

#include "policy.c"

int main(void)
{
    policy_state state;
    double seen[POLICY_SENSORS], pump[POLICY_CONTROLS] = {0};

    fprintf(stderr, "Policy %s, for steps of %g s\n", POLICY_HASH, POLICY_STEP_SECONDS);
    policy_reset(&state);
    while (scanf("%lf %lf %lf", &seen[0], &seen[1], &seen[2]) == 3) {
        /* On a plant, any status but 0 should hand over to the controller that you had. */
        if (policy_step(&state, seen, pump) != 0) fputs("This reading is not trusted.\n", stderr);
        printf("%.6f\n", pump[0]);
        fflush(stdout);
    }
    return 0;
}
