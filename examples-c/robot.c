// A whole controller at 1 kHz: it damps, stands up and walks, as tests/data/robot.yaml describes.
//
//     robot [FILE] [UPDATES]
#include "example.h"

enum { JOINTS = 12 };

// In the order of the file's `joints`.
static float position[JOINTS], velocity[JOINTS], target[JOINTS], kp[JOINTS], kd[JOINTS];
static float rotation[4] = {1, 0, 0, 0}, gyroscope[3], command[3] = {0.5f, 0, 0};

#define TENSOR(array) (DLTensor[]){spinal_tensor(array, SPINAL_FLOAT32, 1, (int64_t[]){sizeof array / sizeof *array})}

int main(int argc, char **argv) {
    spinal_pipeline *robot;
    spinal_instance *instance;
    spinal_loop *loop;
    spinal_writer *sensors;
    spinal_reader *drives;
    check(spinal_set_log_callback(print_log, NULL, SPINAL_LOG_INFO));
    check(spinal_pipeline_load(argc > 1 ? argv[1] : "tests/data/robot.yaml", NULL, &robot));
    check(spinal_instance_create(robot, &instance));
    check(spinal_loop_create(instance, NULL, &loop));
    check(spinal_writer_create(loop, (size_t[]){0, 1, 2, 3, 4}, 5, &sensors));
    check(spinal_writer_bind_named(sensors, "joint_pos", TENSOR(position), NULL));
    check(spinal_writer_bind_named(sensors, "joint_vel", TENSOR(velocity), NULL));
    check(spinal_writer_bind_named(sensors, "base_rotation", TENSOR(rotation), NULL));
    check(spinal_writer_bind_named(sensors, "base_angular_velocity", TENSOR(gyroscope), NULL));
    check(spinal_writer_bind_named(sensors, "velocity_command", TENSOR(command), NULL));
    check(spinal_reader_create(loop, &drives));
    check(spinal_reader_bind_named(drives, "joint_targets", TENSOR(target), NULL));
    check(spinal_reader_bind_named(drives, "kp", TENSOR(kp), NULL));
    check(spinal_reader_bind_named(drives, "kd", TENSOR(kd), NULL));
    check(spinal_loop_start(loop));

    int64_t deadline = now_ns();
    for (int update = 0, updates = argc > 2 ? atoi(argv[2]) : 4000; update < updates; update++) {
        sleep_to_next(&deadline, MILLISECOND);
        // Stands in for a gamepad.
        if (update == updates / 8) spinal_loop_request_mode(loop, "stand", NULL);
        if (update == updates / 2) spinal_loop_request_mode(loop, "walk", NULL);
        spinal_writer_commit(sensors, SPINAL_NOW, NULL);
        // After a fault, or if the loop hangs, this gives the damping of `on_fault`.
        spinal_reader_read(drives);
        // Stands in for the hardware.
        for (int i = 0; i < JOINTS; i++) {
            velocity[i] += 0.001f * (kp[i] * (target[i] - position[i]) - kd[i] * velocity[i]);
            position[i] += 0.001f * velocity[i];
        }
    }
    printf("FL_hip: kp %g, kd %g\n", kp[0], kd[0]);
    spinal_reader_free(drives);
    spinal_writer_free(sensors);
    spinal_loop_free(loop);
    spinal_pipeline_free(robot);
    return 0;
}
