#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "rig.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

// An array of the rig's that serves the ports of one kind.
typedef struct {
    const char *kind;
    double *values;
    const char *const *names;
    int64_t count;
    // Whether a port that names no elements is sure to have them in this order.
    bool has_usual_order;
} Channel;

void check(spinal_status status) {
    if (status != SPINAL_OK) fail("%s", spinal_last_error());
}

static void print_log_line(void *user_data, spinal_log_level level, const char *line) {
    (void)user_data;
    (void)level;
    say("Spinal: %s", line);
}

static spinal_mapping mapping_of(const Channel *channel) {
    spinal_mapping mapping;
    check(spinal_mapping_init(&mapping, sizeof mapping));
    mapping.names = channel->names;
    mapping.name_count = (uint32_t)channel->count;
    mapping.flags = SPINAL_CONVERT;
    return mapping;
}

// Whether a port has a kind. Newer descriptions leave out its direction, as in "joint/position".
static bool has_kind(const spinal_port_info *port, const char *kind) {
    const char *slash = strchr(kind, '/');
    return port->kind && (!strcmp(port->kind, kind) || (slash && !strcmp(port->kind, slash + 1)));
}

static bool has_names(const Controller *controller, size_t input, const spinal_port_info *port) {
    spinal_axis_info axis;
    check(spinal_axis_info_init(&axis, sizeof axis));
    if (port->ndim) check(spinal_pipeline_get_input_axis(controller->pipeline, input, port->ndim - 1, &axis));
    return axis.name_count > 0;
}

static void connect_input(Controller *controller, Robot *robot, double *command, size_t input) {
    static const char *const AXES[] = {"x", "y", "z"}, *const QUATERNION[] = {"w", "x", "y", "z"};
    static const char *const TWIST[] = {"lin_x", "lin_y", "ang_z"};
    static const char *const ISAAC_TWIST[] = {"lin_vel_x", "lin_vel_y", "ang_vel_z"};
    const Channel channels[] = {
        {"state/joint/position", robot->joint_state[POSITION], robot->joint_names, robot->joint_count, false},
        {"state/joint/velocity", robot->joint_state[VELOCITY], robot->joint_names, robot->joint_count, false},
        {"state/joint/effort", robot->joint_state[EFFORT], robot->joint_names, robot->joint_count, false},
        {"state/body/rotation", robot->rotation, QUATERNION, 4, false},
        {"state/body/position", robot->position, AXES, 3, true},
        {"state/body/angular_velocity", robot->angular_velocity, AXES, 3, true},
        {"state/body/linear_velocity", robot->linear_velocity, AXES, 3, true},
        {"command/body/velocity", command, ISAAC_TWIST, 3, true},
        {"command/body/velocity", command, TWIST, 3, true},
        {"velocity_command", command, TWIST, 3, true},
    };

    spinal_port_info port;
    check(spinal_port_info_init(&port, sizeof port));
    check(spinal_pipeline_get_input(controller->pipeline, input, &port));
    spinal_status status = SPINAL_OK;
    for (const Channel *channel = channels; channel < channels + COUNT(channels); channel++) {
        bool is_sensor = channel->values != command;
        if (!has_kind(&port, channel->kind) || (is_sensor && port.is_setpoint)) continue;
        if (strstr(channel->kind, "state/body/") && robot->free_joint < 0) {
            fail("input '%s' is about a floating base, and the scene has no free joint", port.name);
        }
        DLTensor tensor = spinal_tensor(channel->values, SPINAL_FLOAT64, 1, &channel->count);
        spinal_mapping mapping = mapping_of(channel);
        if (channel->has_usual_order && !has_names(controller, input, &port)) {
            mapping.names = NULL;
            mapping.name_count = 0;
        }
        status = spinal_writer_bind(controller->sensors, input, &tensor, &mapping);
        if (status == SPINAL_OK) return;
    }
    check(status);
    fail("the rig has no sensor for input '%s', of kind '%s'; add a channel for it in controller.c", port.name,
         port.kind ? port.kind : "none");
}

static void connect_output(Controller *controller, Robot *robot, size_t output) {
    static const struct {
        const char *kind;
        Quantity quantity;
    } KINDS[] = {{"target/joint/position", POSITION}, {"target/joint/velocity", VELOCITY},
                 {"target/joint/effort", EFFORT},     {"target/joint/torques", EFFORT},
                 {"kp", KP},                          {"kd", KD}};

    spinal_port_info port;
    check(spinal_port_info_init(&port, sizeof port));
    check(spinal_pipeline_get_output(controller->pipeline, output, &port));
    size_t match = 0;
    while (match < COUNT(KINDS) && !has_kind(&port, KINDS[match].kind)) match++;
    if (match == COUNT(KINDS)) {
        say("output '%s' is not a joint's target or gain, and drives nothing", port.name);
        return;
    }

    Quantity quantity = KINDS[match].quantity;
    Channel channel = {.values = command_values(robot, controller->command, quantity),
                       .names = robot->joint_names,
                       .count = robot->joint_count};
    DLTensor tensor = spinal_tensor(channel.values, SPINAL_FLOAT64, 1, &channel.count);
    spinal_mapping mapping = mapping_of(&channel);
    check(spinal_reader_bind(controller->drives, output, &tensor, &mapping));

    uint8_t *is_driven = allocate(robot->joint_count, 1);
    check(spinal_pipeline_find_driven(controller->pipeline, output, &mapping, is_driven));
    for (int i = 0; i < robot->joint_count; i++) {
        Joint *joint = &robot->joints[i];
        if (!is_driven[i]) continue;
        if (joint->actuator < 0) fail("output '%s' drives joint '%s', which has no actuator", port.name, joint->name);
        if (joint->is_given[quantity]) fail("output '%s' is the second of its kind for '%s'", port.name, joint->name);
        joint->is_given[quantity] = true;
    }
    free(is_driven);
}

static void check_gains(const Robot *robot) {
    for (const Joint *joint = robot->joints; joint < robot->joints + robot->joint_count; joint++) {
        if (joint->is_given[POSITION] && !joint->is_given[KP] && !joint->servo_kp) {
            fail("joint '%s' has a position target but no kp; give it a position actuator", joint->name);
        }
        if (joint->is_given[VELOCITY] && !joint->is_given[KD]) {
            fail("joint '%s' has a velocity target but no kd; export one with the pipeline", joint->name);
        }
    }
}

static spinal_instance *create_instance(const Controller *controller, const Options *options, size_t input_count) {
    spinal_instance *instance;
    spinal_guards *guards;
    int64_t max_age_ns = options->max_age_ms ? llround(options->max_age_ms * 1e6) : 5 * controller->period_ns;
    check(spinal_instance_create(controller->pipeline, &instance));
    check(spinal_guards_create(controller->pipeline, &guards));
    for (size_t input = 0; input < input_count; input++) {
        check(spinal_guards_set_max_input_age(guards, input, max_age_ns, SPINAL_ACTION_LATCH));
    }
    check(spinal_instance_set_guards(instance, guards));
    spinal_guards_free(guards);
    if (options->recording) check(spinal_instance_record(instance, options->recording, NULL));
    return instance;
}

Controller controller_create(Options *options, Robot *robot) {
    Controller controller = {.command = allocate(QUANTITIES * robot->joint_count, sizeof(Command))};
    spinal_pipeline_info info;
    check(spinal_set_log_callback(print_log_line, NULL, SPINAL_LOG_WARNING));
    check(spinal_pipeline_load(options->pipeline, NULL, &controller.pipeline));
    check(spinal_pipeline_info_init(&info, sizeof info));
    check(spinal_pipeline_get_info(controller.pipeline, &info));
    double rate = options->rate ? options->rate : info.frequency;
    if (rate < 1e-3) fail("the pipeline states no rate; pass --rate");
    controller.period_ns = llround(1e9 / rate);

    spinal_loop_options timing;
    check(spinal_loop_options_init(&timing, sizeof timing));
    timing.period_ns = controller.period_ns;
    timing.latency_ns = llround(options->latency_ms * 1e6);
    timing.flags = options->real_time ? 0 : SPINAL_LOOP_MANUAL_CLOCK;
    check(spinal_loop_create(create_instance(&controller, options, info.input_count), &timing, &controller.loop));

    // One writer takes all the inputs, so that a tick never mixes two instants.
    size_t *inputs = allocate(info.input_count, sizeof *inputs);
    for (size_t input = 0; input < info.input_count; input++) inputs[input] = input;
    check(spinal_writer_create(controller.loop, inputs, info.input_count, &controller.sensors));
    free(inputs);
    check(spinal_reader_create(controller.loop, &controller.drives));

    for (size_t input = 0; input < info.input_count; input++) {
        connect_input(&controller, robot, options->command, input);
    }
    for (size_t output = 0; output < info.output_count; output++) connect_output(&controller, robot, output);
    check_gains(robot);
    return controller;
}

void controller_swap(Controller *controller) {
    spinal_instance *instance;
    check(spinal_instance_create(controller->pipeline, &instance));
    check(spinal_loop_swap(controller->loop, instance, NULL));
}

void controller_free(Controller *controller) {
    spinal_reader_free(controller->drives);
    spinal_writer_free(controller->sensors);
    spinal_loop_free(controller->loop);
    spinal_pipeline_free(controller->pipeline);
    free(controller->command);
}
