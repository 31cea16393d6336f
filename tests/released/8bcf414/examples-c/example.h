// What the longer examples share.
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <spinal.h>

#define MILLISECOND INT64_C(1000000)
#define SECOND (1000 * MILLISECOND)

// Ends the program if a set-up call has failed.
static inline void check(spinal_status status) {
    if (status != SPINAL_OK) {
        fprintf(stderr, "%s: %s\n", spinal_status_name(status), spinal_last_error());
        exit(2);
    }
}

static inline size_t input_named(const spinal_pipeline *pipeline, const char *name) {
    size_t input = 0;
    check(spinal_pipeline_find_input(pipeline, name, &input));
    return input;
}

static inline size_t output_named(const spinal_pipeline *pipeline, const char *name) {
    size_t output = 0;
    check(spinal_pipeline_find_output(pipeline, name, &output));
    return output;
}

static inline void print_log(void *user_data, spinal_log_level level, const char *line) {
    (void)user_data;
    fprintf(stderr, "spinal%s: %s\n", level == SPINAL_LOG_ERROR ? " fault" : "", line);
}

static inline int64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

// Sleeps until the next deadline that is still ahead, so that an overrun never causes a burst, and returns how many
// were missed. Deadlines are absolute, so lateness does not add up.
static inline int sleep_to_next(int64_t *deadline, int64_t period) {
    int missed = 0;
    for (*deadline += period; *deadline < now_ns(); *deadline += period) missed++;
    struct timespec time = {.tv_sec = *deadline / SECOND, .tv_nsec = *deadline % SECOND};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL) == EINTR) {}
    return missed;
}

#endif
