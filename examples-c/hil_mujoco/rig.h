// The rig has two sides: a robot that MuJoCo simulates, and a controller that is Spinal's loop. main.c is the wire
// between them, and injects the faults.

#ifndef RIG_H
#define RIG_H

#include <mujoco/mujoco.h>
#include <spinal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum { EXIT_FELL = 1, EXIT_USAGE = 2, EXIT_FAULT = 3 };

// ======== options.c ========

// A mode to ask for, or else a push, at a simulated time.
typedef struct {
    double seconds, force[2];
    const char *mode;
} Event;

typedef struct {
    const char *scene, *pipeline, *guards, *keyframe, *base, *recording, *crossed;
    double seconds, min_height, rate;
    double command[3];
    double latency_ms, max_age_ms;
    double delay_ms, dropouts, nan, seed;
    // The simulated times of these requests, or NaN.
    double pause, resume, swap;
    bool real_time, recipe, int16, xyzw;
    // The names of --joint-names.
    const char **joint_names;
    size_t joint_name_count;
    Event *events;
    size_t event_count;
} Options;

Options parse_options(int argc, char **argv);

// Prints one line of plain text.
void print_line(FILE *stream, const char *format, ...) __attribute__((format(printf, 2, 3)));
#define say(...) print_line(stderr, __VA_ARGS__)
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

// What a body measures, in the order of spinal_role_find_component(). The twist is in the body's own frame.
typedef struct {
    double pose[7], twist[6];
    bool is_sensed;
} Body;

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

    // The sensors, as of the last robot_sense(): the free joint's body, and each of the scene's by its number.
    double *joint_state[EFFORT + 1];
    Body floating, *bodies;
    // Mistakes in their wiring: the joints of --cross, or one joint twice; and --xyzw.
    int crossed[2];
    bool is_xyzw;
} Robot;

static inline double *command_values(const Robot *robot, Command *command, Quantity quantity) {
    return command + quantity * robot->joint_count;
}

Robot robot_load(const Options *options);
void robot_sense(Robot *robot);
// Runs one physics step. Until there is a command, the actuators hold the keyframe.
void robot_step(Robot *robot, Command *command);
// What a command would have a joint's drive give now, before any limit of its motor.
double robot_torque(const Robot *robot, Command *command, int joint);
const double *robot_base_position(const Robot *robot);
void robot_free(Robot *robot);

// ======== controller.c ========

// A loop, and the writer of the inputs that the rig gives it.
typedef struct {
    spinal_pipeline *pipeline;
    spinal_loop *loop;
    spinal_writer *sensors;
} Stage;

typedef struct {
    Stage main, *feeds;
    size_t feed_count;
    spinal_pipeline_info info;
    spinal_reader *drives;
    int64_t period_ns;
    // The velocity command.
    double *twist;
    // Where a read leaves the outputs.
    Command *command;
} Controller;

// Connects each port to the robot by its role, and each element by its name.
Controller controller_create(Options *options, Robot *robot);
// Sends the sensors, as of the last robot_sense().
void controller_commit(Controller *controller);
// Has a new instance of the pipeline take over, in its initial state.
void controller_swap(Controller *controller);
void controller_free(Controller *controller);

// Exits with Spinal's message if a set-up call failed.
void check(spinal_status status);

// ======== switches.c ========

// A change of mode, with the largest steps in torque: during the usual cross-fade, and while the robot then settles.
typedef struct {
    double seconds, step, later_step;
    int64_t from, to;
} Switch;

// A step is what a new command adds to a joint's torque, at one state of the robot.
typedef struct {
    Switch *all;
    size_t count;
    // The present mode or -1, and the last command that reached the drives.
    int64_t mode;
    Command *previous;
    // The largest step away from switches and from the start.
    double steady_step;
} Switches;

void switches_note_mode(Switches *switches, int64_t mode, double seconds);
void switches_note_command(Switches *switches, const Robot *robot, Command *command, double seconds);
void switches_report(const Switches *switches, const char *const *modes);
void switches_free(Switches *switches);

#endif
