// A controller with a loop of its own: it runs tests/data/warp_robot, a Warp segment and a policy, at 1 kHz.
//
//     controller [PIPELINE] [TICKS]
#include "example.h"

enum { JOINTS = 6 };

// Stands in for the hardware: each joint is a damped unit mass, and the action pushes it.
static void move_robot(float *position, float *velocity, const float *action) {
    for (int joint = 0; joint < JOINTS; joint++) {
        velocity[joint] += 0.001f * (action[joint] - velocity[joint]);
        position[joint] += 0.001f * velocity[joint];
    }
}

int main(int argc, char **argv) {
    const int ticks = argc > 2 ? atoi(argv[2]) : 2000;
    float position[JOINTS] = {0}, velocity[JOINTS] = {0}, action[JOINTS] = {0};
    const int64_t shape[] = {JOINTS};
    const DLTensor positions = spinal_tensor(position, SPINAL_FLOAT32, 1, shape);
    const DLTensor velocities = spinal_tensor(velocity, SPINAL_FLOAT32, 1, shape);
    const DLTensor actions = spinal_tensor(action, SPINAL_FLOAT32, 1, shape);

    spinal_pipeline *pipeline;
    spinal_instance *robot;
    check(spinal_set_log_callback(print_log, NULL, SPINAL_LOG_INFO));
    check(spinal_pipeline_load(argc > 1 ? argv[1] : "tests/data/warp_robot", NULL, &pipeline));
    // A self-test against the exporter's own results, before any motor moves.
    check(spinal_pipeline_verify(pipeline, NULL, NULL));
    check(spinal_instance_create(pipeline, &robot));
    check(spinal_instance_bind_input(robot, 0, input_named(pipeline, "joint_pos"), &positions, NULL));
    check(spinal_instance_bind_input(robot, 0, input_named(pipeline, "joint_vel"), &velocities, NULL));
    check(spinal_instance_bind_output(robot, 0, output_named(pipeline, "action"), &actions, NULL));

    int tick = 0, missed = 0;
    int64_t deadline = now_ns(), slowest = 0;
    for (; tick < ticks; tick++) {
        missed += sleep_to_next(&deadline, MILLISECOND);
        const int64_t start = now_ns();
        if (spinal_instance_step(robot) != SPINAL_OK) {
            fprintf(stderr, "%s\n", spinal_instance_last_error(robot));
            break;
        }
        const int64_t took = now_ns() - start;
        slowest = took > slowest ? took : slowest;
        move_robot(position, velocity, action);
    }
    printf("%d ticks, %d missed deadlines, slowest %.1f us, joint 0 at %f\n", tick, missed, slowest / 1e3, position[0]);

    spinal_instance_free(robot);
    spinal_pipeline_free(pipeline);
    return tick < ticks;
}
