// The common case: a controller has its own 1 kHz update(), with doubles in its own joint order, and exchanges them
// with tests/data/quadruped, which Spinal ticks at 50 Hz on a thread of its own.
//
//     policy_loop [PIPELINE] [UPDATES]
#include "example.h"

enum { JOINTS = 13 };

// The policy has another order, and knows nothing of the head.
static const char *const joint_names[JOINTS] = {"head",     "FL_hip",   "FR_hip",   "RL_hip",  "RR_hip",
                                                "FL_thigh", "FR_thigh", "RL_thigh", "RR_thigh", "FL_calf",
                                                "FR_calf",  "RL_calf",  "RR_calf"};
static const char *const quaternion_names[] = {"w", "x", "y", "z"};

typedef struct {
    double position[JOINTS], velocity[JOINTS], rotation[4], angular_velocity[3], command[3];
    double target[JOINTS], kp[JOINTS], kd[JOINTS];
    spinal_writer *writer;
    spinal_reader *reader;
} controller;

// Runs at 1 kHz. Nothing in it waits or allocates.
static spinal_status update(controller *c) {
    spinal_writer_commit(c->writer, SPINAL_NOW, NULL);
    // Until the first tick this leaves the arrays alone. If the loop hangs or faults, they get the safe values.
    const spinal_status status = spinal_reader_read(c->reader);
    for (int joint = 0; joint < JOINTS; joint++) {
        const double error = c->target[joint] - c->position[joint];
        const double torque = c->kp[joint] * error - c->kd[joint] * c->velocity[joint];
        // Stands in for the hardware.
        c->velocity[joint] += 0.001 * torque;
        c->position[joint] += 0.001 * c->velocity[joint];
    }
    return status;
}

// Doubles, named or else in the port's own order.
static spinal_mapping doubles(const char *const *names, int64_t count) {
    spinal_mapping mapping;
    check(spinal_mapping_init(&mapping, sizeof mapping));
    mapping.names = names;
    mapping.name_count = names ? (uint32_t)count : 0;
    mapping.flags = SPINAL_CONVERT;
    return mapping;
}

static void bind_input(controller *c, size_t input, double *values, const char *const *names, int64_t count) {
    const DLTensor tensor = spinal_tensor(values, SPINAL_FLOAT64, 1, &count);
    const spinal_mapping mapping = doubles(names, count);
    check(spinal_writer_bind(c->writer, input, &tensor, &mapping));
}

static void bind_joint_output(controller *c, const char *name, double *values) {
    const DLTensor tensor = spinal_tensor(values, SPINAL_FLOAT64, 1, (int64_t[]){JOINTS});
    const spinal_mapping mapping = doubles(joint_names, JOINTS);
    check(spinal_reader_bind_named(c->reader, name, &tensor, &mapping));
}

static void guard(spinal_instance *robot, const spinal_pipeline *pipeline) {
    const size_t target = output_named(pipeline, "joint_targets");
    const spinal_values lowest = {(double[]){-2.7}, 1, NULL}, highest = {(double[]){2.7}, 1, NULL};
    const spinal_values speed = {(double[]){20.0}, 1, NULL};
    const spinal_values limp = {(double[]){0.0}, 1, NULL}, damped = {(double[]){2.0}, 1, NULL};
    spinal_guards *guards;
    check(spinal_guards_create(pipeline, &guards));
    check(spinal_guards_set_limits(guards, target, &lowest, &highest, SPINAL_ACTION_CLAMP));
    check(spinal_guards_set_rate_limit(guards, target, &speed, SPINAL_ACTION_CLAMP));
    check(spinal_guards_set_blend_from_input(guards, target, SECOND / 2, input_named(pipeline, "joint_pos")));
    check(spinal_guards_set_max_tilt(guards, input_named(pipeline, "base_rotation"), 1.0, NULL, SPINAL_ACTION_LATCH));
    check(spinal_guards_set_max_input_age(guards, input_named(pipeline, "joint_pos"), 100 * MILLISECOND,
                                          SPINAL_ACTION_SKIP));
    check(spinal_guards_set_safe_values(guards, output_named(pipeline, "kp"), &limp));
    check(spinal_guards_set_safe_values(guards, output_named(pipeline, "kd"), &damped));
    check(spinal_instance_set_guards(robot, guards));
    spinal_guards_free(guards);
}

int main(int argc, char **argv) {
    const int updates = argc > 2 ? atoi(argv[2]) : 2000;
    controller c = {.rotation = {1, 0, 0, 0}, .command = {0.5, 0, 0}};
    spinal_pipeline *pipeline;
    spinal_instance *robot;
    check(spinal_set_log_callback(print_log, NULL, SPINAL_LOG_INFO));
    check(spinal_pipeline_load(argc > 1 ? argv[1] : "tests/data/quadruped", NULL, &pipeline));
    check(spinal_instance_create(pipeline, &robot));
    guard(robot, pipeline);

    // The period is the pipeline's own. The outputs leave 4 ms after each latch, however long the tick took.
    spinal_loop_options options;
    spinal_loop *loop;
    check(spinal_loop_options_init(&options, sizeof options));
    options.latency_ns = 4 * MILLISECOND;
    check(spinal_loop_create(robot, &options, &loop));

    const size_t inputs[] = {input_named(pipeline, "joint_pos"), input_named(pipeline, "joint_vel"),
                             input_named(pipeline, "base_rotation"), input_named(pipeline, "base_angular_velocity"),
                             input_named(pipeline, "velocity_command")};
    check(spinal_writer_create(loop, inputs, 5, &c.writer));
    bind_input(&c, inputs[0], c.position, joint_names, JOINTS);
    bind_input(&c, inputs[1], c.velocity, joint_names, JOINTS);
    bind_input(&c, inputs[2], c.rotation, quaternion_names, 4);
    bind_input(&c, inputs[3], c.angular_velocity, NULL, 3);
    bind_input(&c, inputs[4], c.command, NULL, 3);
    check(spinal_reader_create(loop, &c.reader));
    bind_joint_output(&c, "joint_targets", c.target);
    bind_joint_output(&c, "kp", c.kp);
    bind_joint_output(&c, "kd", c.kd);
    spinal_writer_commit(c.writer, SPINAL_NOW, NULL);
    check(spinal_loop_check_inputs(loop));
    check(spinal_loop_start(loop));

    int fresh = 0;
    int64_t deadline = now_ns();
    for (int count = 0; count < updates; count++) {
        sleep_to_next(&deadline, MILLISECOND);
        fresh += update(&c) == SPINAL_OK;
    }

    spinal_statistics statistics;
    check(spinal_statistics_init(&statistics, sizeof statistics));
    check(spinal_loop_stop(loop));
    check(spinal_loop_get_statistics(loop, &statistics));
    printf("%d of %d updates had fresh targets; %d ticks, %d missed deadlines, median compute %.1f us\n", fresh,
           updates, (int)statistics.ticks, (int)statistics.missed_deadlines, statistics.compute.p50_ns / 1e3);
    printf("head: kp %g; FL_hip: kp %g, target %f\n", c.kp[0], c.kp[1], c.target[1]);

    spinal_reader_free(c.reader);
    spinal_writer_free(c.writer);
    spinal_loop_free(loop);
    spinal_pipeline_free(pipeline);
    return 0;
}
