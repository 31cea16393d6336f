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
    // How a port that names no elements is taken.
    enum { REFUSED, USUAL_ORDER, SCENE_ORDER } unnamed;
} Channel;

typedef spinal_status AxisGetter(const spinal_pipeline *, size_t, size_t, spinal_axis_info *);

void check(spinal_status status) {
    if (status != SPINAL_OK) fail("%s", spinal_last_error());
}

static void print_log_line(void *user_data, spinal_log_level level, const char *line) {
    (void)user_data;
    (void)level;
    say("Spinal: %s", line);
}

// Whether a port has a kind. Newer descriptions leave out its direction, as in "joint/position".
static bool has_kind(const spinal_port_info *port, const char *kind) {
    const char *slash = strchr(kind, '/');
    return port->kind && (!strcmp(port->kind, kind) || (slash && !strcmp(port->kind, slash + 1)));
}

// Without a name if the port lacks that axis.
static spinal_axis_info axis_of(const Controller *controller, AxisGetter *get_axis, size_t index,
                                const spinal_port_info *port, int32_t from_end) {
    spinal_axis_info axis;
    check(spinal_axis_info_init(&axis, sizeof axis));
    if (from_end < port->ndim) check(get_axis(controller->pipeline, index, port->ndim - 1 - from_end, &axis));
    return axis;
}

// Maps a channel to a port. One that names no joints takes the scene's first ones, which shortens the channel.
static spinal_mapping map(Channel *channel, const spinal_port_info *port, bool has_names) {
    spinal_mapping mapping;
    check(spinal_mapping_init(&mapping, sizeof mapping));
    mapping.flags = SPINAL_CONVERT;
    if (has_names || channel->unnamed == REFUSED) {
        mapping.names = channel->names;
        mapping.name_count = (uint32_t)channel->count;
    } else if (channel->unnamed == SCENE_ORDER) {
        int64_t count = port->ndim ? port->shape[port->ndim - 1] : 1;
        if (count < 1 || count > channel->count) {
            fail("'%s' has %d joints, and the scene has %d", port->name, (int)count, (int)channel->count);
        }
        say("'%s' names no joints, so it takes the scene's in order, from '%s' to '%s'", port->name, channel->names[0],
            channel->names[count - 1]);
        channel->count = count;
    }
    return mapping;
}

// The orientation of the one body that a port names on its last axis but one.
static double *find_orientation(const Controller *controller, Robot *robot, size_t input, const spinal_port_info *port) {
    if (!has_kind(port, "frame/orientation")) return NULL;
    spinal_axis_info bodies = axis_of(controller, spinal_pipeline_get_input_axis, input, port, 1);
    if (bodies.name_count != 1) fail("input '%s' must name one body", port->name);
    int body = mj_name2id(robot->model, mjOBJ_BODY, bodies.names[0]);
    if (body < 0) fail("input '%s' is about the body '%s', which the scene lacks", port->name, bodies.names[0]);
    return robot->data->xquat + 4 * body;
}

static void connect_input(Controller *controller, Robot *robot, double *command, size_t input) {
    static const char *const AXES[] = {"x", "y", "z"}, *const QUATERNION[] = {"w", "x", "y", "z"};
    static const char *const TWIST[] = {"lin_x", "lin_y", "ang_z"};
    static const char *const ISAAC_TWIST[] = {"lin_vel_x", "lin_vel_y", "ang_vel_z"};
    spinal_port_info port;
    check(spinal_port_info_init(&port, sizeof port));
    check(spinal_pipeline_get_input(controller->pipeline, input, &port));
    bool has_names = axis_of(controller, spinal_pipeline_get_input_axis, input, &port, 0).name_count > 0;

    Channel channels[] = {
        {"state/joint/position", robot->joint_state[POSITION], robot->joint_names, robot->joint_count, SCENE_ORDER},
        {"state/joint/velocity", robot->joint_state[VELOCITY], robot->joint_names, robot->joint_count, SCENE_ORDER},
        {"state/joint/effort", robot->joint_state[EFFORT], robot->joint_names, robot->joint_count, SCENE_ORDER},
        {"state/body/rotation", robot->rotation, QUATERNION, 4, REFUSED},
        {"state/body/position", robot->position, AXES, 3, USUAL_ORDER},
        {"state/body/angular_velocity", robot->angular_velocity, AXES, 3, USUAL_ORDER},
        {"state/body/linear_velocity", robot->linear_velocity, AXES, 3, USUAL_ORDER},
        {"frame/orientation", find_orientation(controller, robot, input, &port), QUATERNION, 4, REFUSED},
        {"command/body/velocity", command, ISAAC_TWIST, 3, USUAL_ORDER},
        {"command/body/velocity", command, TWIST, 3, USUAL_ORDER},
        {"velocity_command", command, TWIST, 3, USUAL_ORDER},
    };
    spinal_status status = SPINAL_OK;
    for (Channel *channel = channels; channel < channels + COUNT(channels); channel++) {
        bool is_sensor = channel->values != command;
        if (!has_kind(&port, channel->kind) || (is_sensor && port.is_setpoint)) continue;
        if (strstr(channel->kind, "state/body/") && robot->free_joint < 0) {
            fail("input '%s' is about a floating base, and the scene has no free joint", port.name);
        }
        spinal_mapping mapping = map(channel, &port, has_names);
        DLTensor tensor = spinal_tensor(channel->values, SPINAL_FLOAT64, 1, &channel->count);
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
                       .count = robot->joint_count,
                       .unnamed = SCENE_ORDER};
    bool has_names = axis_of(controller, spinal_pipeline_get_output_axis, output, &port, 0).name_count > 0;
    spinal_mapping mapping = map(&channel, &port, has_names);
    DLTensor tensor = spinal_tensor(channel.values, SPINAL_FLOAT64, 1, &channel.count);
    check(spinal_reader_bind(controller->drives, output, &tensor, &mapping));

    uint8_t *is_driven = allocate(robot->joint_count, 1);
    if (has_names) {
        check(spinal_pipeline_find_driven(controller->pipeline, output, &mapping, is_driven));
    } else {
        memset(is_driven, 1, channel.count);
    }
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
    spinal_load_options loading;
    check(spinal_load_options_init(&loading, sizeof loading));
    loading.flags = options->recipe ? SPINAL_LOAD_RECIPE : 0;
    loading.weights = options->int16 ? SPINAL_WEIGHTS_INT16 : SPINAL_WEIGHTS_F32;
    loading.joint_names = options->joint_names;
    loading.joint_name_count = options->joint_name_count;
    check(spinal_pipeline_load(options->pipeline, &loading, &controller.pipeline));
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
