// The rig has two sides: a robot that MuJoCo simulates, and a controller that is Spinal's loop. main.c is the wire
// between them, and injects the faults.

#ifndef RIG_H
#define RIG_H

#include <mujoco/mujoco.h>
#include <spinal.h>
#include <stdbool.h>
#include <stdlib.h>

enum { EXIT_FELL = 1, EXIT_USAGE = 2, EXIT_FAULT = 3 };

// ======== options.c ========

typedef struct {
    const char *scene, *pipeline, *keyframe, *base, *recording;
    double seconds, min_height, rate;
    double command[3];
    double latency_ms, max_age_ms;
    double delay_ms, dropouts, nan, seed;
    // The simulated times of these requests, or NaN.
    double pause, resume, swap;
    bool real_time, recipe, int16;
    // The names of --joint-names.
    const char **joint_names;
    size_t joint_name_count;
} Options;

Options parse_options(int argc, char **argv);

// Prints one line of plain text to standard error.
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define fail(...) (say("error: " __VA_ARGS__), exit(EXIT_USAGE))

// Zeroed memory, or an exit.
void *allocate(size_t count, size_t size);

// ======== robot.c ========

// What each joint measures, and what its drive takes: force = KP (POSITION - q) + KD (VELOCITY - v) + EFFORT.
typedef enum { POSITION, VELOCITY, EFFORT, KP, KD, QUANTITIES } Quantity;

typedef struct {
    const char *name;
    int position_address, velocity_address;
    // Its actuator, or -1.
    int actuator;
    // Which quantities the pipeline sets. With none, the joint is left as the scene has it.
    bool is_given[QUANTITIES];
    // The stiffness of the scene's own servo, or 0 for a motor.
    double servo_kp;
} Joint;

// Every joint's quantities, one quantity after another: see command_values().
typedef double Command;

typedef struct {
    mjModel *model;
    mjData *data;
    // The hinges and sliders that have names.
    Joint *joints;
    const char **joint_names;
    int joint_count;
    // The first free joint, or -1; and the body whose height tells a fall.
    int free_joint, base;

    // The sensors, as of the last robot_sense(). Velocities are in the frame of the free joint's body.
    double *joint_state[EFFORT + 1];
    double rotation[4], position[3], angular_velocity[3], linear_velocity[3];
} Robot;

static inline double *command_values(const Robot *robot, Command *command, Quantity quantity) {
    return command + quantity * robot->joint_count;
}

Robot robot_load(const Options *options);
void robot_sense(Robot *robot);
// Runs one physics step. Until there is a command, the actuators hold the keyframe.
void robot_step(Robot *robot, Command *command);
const double *robot_base_position(const Robot *robot);
void robot_free(Robot *robot);

// ======== controller.c ========

typedef struct {
    spinal_pipeline *pipeline;
    spinal_loop *loop;
    spinal_writer *sensors;
    spinal_reader *drives;
    int64_t period_ns;
    // Where a read leaves the outputs.
    Command *command;
} Controller;

// Connects each port to the robot by its kind, and each element by its name.
Controller controller_create(Options *options, Robot *robot);
// Has a new instance of the pipeline take over, in its initial state.
void controller_swap(Controller *controller);
void controller_free(Controller *controller);

// Exits with Spinal's message if a set-up call failed.
void check(spinal_status status);

#endif
