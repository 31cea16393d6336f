#include <math.h>
#include <string.h>

#include "rig.h"

// Seconds after a switch. The start takes as long to settle.
static const double FADING = 0.2, SETTLING = 2;

void switches_note_mode(Switches *switches, int64_t mode, double seconds) {
    if (mode < 0 || mode == switches->mode) return;
    if (switches->mode >= 0) {
        switches->all = realloc(switches->all, (switches->count + 1) * sizeof(Switch));
        if (!switches->all) fail("out of memory");
        switches->all[switches->count++] = (Switch){.seconds = seconds, .from = switches->mode, .to = mode};
    }
    switches->mode = mode;
}

void switches_note_command(Switches *switches, const Robot *robot, Command *command, double seconds) {
    const size_t bytes = QUANTITIES * robot->joint_count * sizeof *command;
    double step = 0;
    for (int joint = 0; switches->previous && joint < robot->joint_count; joint++) {
        step = fmax(step, fabs(robot_torque(robot, command, joint) - robot_torque(robot, switches->previous, joint)));
    }
    if (!switches->previous) switches->previous = allocate(bytes, 1);
    memcpy(switches->previous, command, bytes);

    Switch *last = switches->count ? &switches->all[switches->count - 1] : NULL;
    const double since = seconds - (last ? last->seconds : 0);
    if (since >= SETTLING) {
        switches->steady_step = fmax(switches->steady_step, step);
    } else if (last) {
        double *largest = since < FADING ? &last->step : &last->later_step;
        *largest = fmax(*largest, step);
    }
}

void switches_report(const Switches *switches, const char *const *modes) {
    if (switches->mode < 0) return;
    for (size_t i = 0; i < switches->count; i++) {
        const Switch *it = &switches->all[i];
        print_line(stdout, "switch %zu: %.1f Nm, from %s to %s at %.2f s, then %.1f Nm while settling", i + 1, it->step,
                   modes[it->from], modes[it->to], it->seconds, it->later_step);
    }
    print_line(stdout, "steady step: %.1f Nm", switches->steady_step);
    print_line(stdout, "mode: %s", modes[switches->mode]);
}

void switches_free(Switches *switches) {
    free(switches->all);
    free(switches->previous);
}
