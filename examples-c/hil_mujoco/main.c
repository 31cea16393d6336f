// Runs a pipeline against a MuJoCo scene, over a wire that can be late, lossy or corrupt.

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "rig.h"

// Hands each command on a fixed number of physics steps later.
typedef struct {
    Command *ring;
    int64_t width, delay, count;
} DelayLine;

// Returns the command that arrives in this step, or null while the first is still on its way.
static Command *delay(DelayLine *line, const Command *command) {
    int64_t slots = line->delay + 1, newest = line->count++;
    memcpy(line->ring + newest % slots * line->width, command, line->width * sizeof *command);
    return newest < line->delay ? NULL : line->ring + (newest - line->delay) % slots * line->width;
}

// What befalls the sensors in one period of the loop.
typedef struct {
    int64_t period;
    bool is_lost, is_nan;
} SensorFaults;

static void send_sensors(const Options *options, Robot *robot, Controller *controller, SensorFaults *faults,
                         int64_t time_ns) {
    // A period's data is all that its tick could latch: what follows the last latch, up to its own.
    int64_t period = (time_ns + controller->period_ns - 1) / controller->period_ns;
    if (period != faults->period) {
        faults->period = period;
        faults->is_lost = drand48() < options->dropouts;
        faults->is_nan = drand48() < options->nan;
    }
    if (faults->is_lost) return;

    robot_sense(robot);
    if (faults->is_nan) {
        for (int quantity = POSITION; quantity <= EFFORT; quantity++) {
            mju_fill(robot->joint_state[quantity], NAN, robot->joint_count);
        }
        mju_fill(robot->floating.twist + 3, NAN, 3);
    }
    controller_commit(controller);
}

// Whether a time in seconds, which may be NaN, falls in the step that starts at `time_ns`.
static bool is_due(double seconds, int64_t time_ns, int64_t step_ns) {
    return seconds * 1e9 >= time_ns && seconds * 1e9 < time_ns + step_ns;
}

static void make_requests(const Options *options, Controller *controller, int64_t time_ns, int64_t step_ns) {
    spinal_loop *loop = controller->main.loop;
    if (is_due(options->pause, time_ns, step_ns)) check(spinal_loop_request(loop, SPINAL_REQUEST_PAUSE, NULL));
    if (is_due(options->resume, time_ns, step_ns)) check(spinal_loop_request(loop, SPINAL_REQUEST_RESUME, NULL));
    if (is_due(options->swap, time_ns, step_ns)) controller_swap(controller);
    for (const Event *event = options->events; event < options->events + options->event_count; event++) {
        if (!event->mode || !is_due(event->seconds, time_ns, step_ns)) continue;
        if (spinal_loop_request_mode(loop, event->mode, NULL) != SPINAL_OK) fail("too many switches at one time");
    }
}

static void push(const Options *options, Robot *robot, double seconds) {
    double *force = robot->data->xfrc_applied + 6 * robot->base;
    mju_zero(force, 2);
    for (const Event *event = options->events; event < options->events + options->event_count; event++) {
        if (seconds >= event->seconds && seconds < event->seconds + 0.2) mju_addTo(force, event->force, 2);
    }
}

// Takes the latest outputs. Once a tick has succeeded they are new or held, whatever their status.
static spinal_reading read_drives(Controller *controller) {
    spinal_reading reading;
    spinal_reader_read(controller->drives);
    check(spinal_reading_init(&reading, sizeof reading));
    check(spinal_reader_get_reading(controller->drives, &reading));
    return reading;
}

static void sleep_until(int64_t time_ns) {
    struct timespec until = {.tv_sec = time_ns / 1000000000, .tv_nsec = time_ns % 1000000000};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR) continue;
}

typedef struct {
    double seconds, distance, lowest;
    bool has_fallen;
    Switches switches;
} Outcome;

static Outcome simulate(const Options *options, Robot *robot, Controller *controller) {
    const int64_t step_ns = llround(fmax(robot->model->opt.timestep * 1e9, 1));
    int64_t end_ns = options->seconds * 1e9;
    DelayLine line = {.width = QUANTITIES * robot->joint_count, .delay = llround(options->delay_ms * 1e6 / step_ns)};
    line.ring = allocate((line.delay + 1) * line.width, sizeof *line.ring);
    SensorFaults faults = {.period = -1};
    srand48((long)options->seed);

    const double *base = robot_base_position(robot), start[3] = {base[0], base[1], base[2]};
    const double min_height = isnan(options->min_height) ? 0.6 * start[2] : options->min_height;
    Outcome outcome = {.lowest = start[2], .switches = {.mode = -1}};

    int64_t start_ns, time_ns;
    check(spinal_loop_start(controller->main.loop));
    check(spinal_loop_now(controller->main.loop, &start_ns));
    for (time_ns = 0; time_ns < end_ns; time_ns += step_ns) {
        send_sensors(options, robot, controller, &faults, time_ns);
        make_requests(options, controller, time_ns, step_ns);
        // In lock-step, a tick that is due at this instant runs now.
        if (!options->real_time) check(spinal_loop_advance(controller->main.loop, 0));
        const spinal_reading reading = read_drives(controller);
        Command *command = reading.sequence > 0 ? delay(&line, controller->command) : NULL;
        switches_note_mode(&outcome.switches, reading.mode, time_ns / 1e9);
        if (command) switches_note_command(&outcome.switches, robot, command, time_ns / 1e9);
        push(options, robot, time_ns / 1e9);
        robot_step(robot, command);

        if (!outcome.has_fallen) {
            outcome.seconds = (time_ns + step_ns) / 1e9;
            outcome.distance = hypot(base[0] - start[0], base[1] - start[1]);
            outcome.lowest = fmin(outcome.lowest, base[2]);
            outcome.has_fallen = !(base[2] >= min_height) || robot->data->warning[mjWARN_BADQACC].number;
            // A robot gets another second, which shows what its guards make of the fall.
            if (outcome.has_fallen) end_ns = time_ns + (controller->info.mode_count ? 1000000000 : 0);
        }
        if (options->real_time) {
            sleep_until(start_ns + time_ns + step_ns);
        } else {
            check(spinal_loop_advance(controller->main.loop, step_ns));
        }
        check(spinal_loop_collect(controller->main.loop));
    }
    check(spinal_loop_stop(controller->main.loop));

    free(line.ring);
    return outcome;
}

static const char *cause_name(spinal_cause cause) {
    switch (cause) {
        case SPINAL_CAUSE_NON_FINITE_INPUT: return "non-finite input";
        case SPINAL_CAUSE_NON_FINITE_OUTPUT: return "non-finite output";
        case SPINAL_CAUSE_NON_FINITE_STATE: return "non-finite state";
        case SPINAL_CAUSE_LIMIT: return "limit";
        case SPINAL_CAUSE_RATE: return "rate";
        case SPINAL_CAUSE_STALE_INPUT: return "stale input";
        case SPINAL_CAUSE_STALE_OUTPUT: return "stale output";
        case SPINAL_CAUSE_DEADLINE: return "deadline";
        case SPINAL_CAUSE_INPUT_LIMIT: return "input limit";
        case SPINAL_CAUSE_NOT_UNIT_LENGTH: return "not unit length";
        case SPINAL_CAUSE_TILT: return "tilt";
        default: return "see the log";
    }
}

// Prints one "name: value" a line, and returns the exit code.
static int report(const Outcome *outcome, Controller *controller) {
    spinal_statistics statistics;
    spinal_fault fault;
    check(spinal_statistics_init(&statistics, sizeof statistics));
    check(spinal_fault_init(&fault, sizeof fault));
    check(spinal_loop_get_statistics(controller->main.loop, &statistics));
    check(spinal_reader_get_fault(controller->drives, &fault));
    bool has_fault = fault.cause != SPINAL_CAUSE_NONE;

    printf("outcome: %s\n", outcome->has_fallen ? "fell" : "stayed up");
    printf("time: %.2f s\n", outcome->seconds);
    printf("distance: %.2f m\n", outcome->distance);
    printf("lowest height: %.3f m\n", outcome->lowest);
    printf("ticks: %" PRIu64 "\n", statistics.ticks);
    printf("failed ticks: %" PRIu64 "\n", statistics.failed_ticks);
    printf("missed deadlines: %" PRIu64 "\n", statistics.missed_deadlines);
    switches_report(&outcome->switches, controller->info.modes);
    if (has_fault) printf("fault: at tick %" PRIu64 "\ncause: %s\n", fault.tick, cause_name(fault.cause));
    return outcome->has_fallen ? EXIT_FELL : has_fault ? EXIT_FAULT : EXIT_SUCCESS;
}

int main(int argc, char **argv) {
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
    Options options = parse_options(argc, argv);
    Robot robot = robot_load(&options);
    Controller controller = controller_create(&options, &robot);
    Outcome outcome = simulate(&options, &robot, &controller);
    int exit_code = report(&outcome, &controller);
    controller_free(&controller);
    robot_free(&robot);
    switches_free(&outcome.switches);
    free(options.joint_names);
    free(options.events);
    return exit_code;
}
