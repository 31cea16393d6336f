#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "rig.h"

void check(spinal_status status) {
    if (status != SPINAL_OK) fail("%s", spinal_last_error());
}

static void print_log_line(void *user_data, spinal_log_level level, const char *line) {
    (void)user_data;
    (void)level;
    say("Spinal: %s", line);
}

static spinal_port_info port_of(const spinal_pipeline *pipeline, size_t index, bool is_input) {
    spinal_port_info port;
    check(spinal_port_info_init(&port, sizeof port));
    check((is_input ? spinal_pipeline_get_input : spinal_pipeline_get_output)(pipeline, index, &port));
    return port;
}

static spinal_pipeline_info info_of(const spinal_pipeline *pipeline) {
    spinal_pipeline_info info;
    check(spinal_pipeline_info_init(&info, sizeof info));
    check(spinal_pipeline_get_info(pipeline, &info));
    return info;
}

// Doubles, by name if there are any.
static spinal_mapping doubles(const char *const *names, int64_t count) {
    spinal_mapping mapping;
    check(spinal_mapping_init(&mapping, sizeof mapping));
    mapping.flags = SPINAL_CONVERT;
    mapping.names = names;
    mapping.name_count = names ? (uint32_t)count : 0;
    return mapping;
}

// Maps the scene's joints to a port, and gives their count. A port that names none takes the first ones.
static spinal_mapping map_joints(const Robot *robot, const spinal_port_info *port, int64_t *count) {
    *count = robot->joint_count;
    if (port->element_names) return doubles(robot->joint_names, *count);
    *count = port->ndim ? port->shape[port->ndim - 1] : 1;
    if (*count < 1 || *count > robot->joint_count) {
        fail("'%s' has %d joints, and the scene has %d", port->name, (int)*count, robot->joint_count);
    }
    say("'%s' names no joints, so it takes the scene's in order, from '%s' to '%s'", port->name, robot->joint_names[0],
        robot->joint_names[*count - 1]);
    return doubles(NULL, 0);
}

// The joints' quantity that a port holds, or QUANTITIES.
static Quantity quantity_of(const spinal_port_info *port) {
    static const spinal_role ROLES[QUANTITIES] = {SPINAL_ROLE_JOINT_POSITION, SPINAL_ROLE_JOINT_VELOCITY,
                                                  SPINAL_ROLE_JOINT_EFFORT, SPINAL_ROLE_KP, SPINAL_ROLE_KD};
    Quantity quantity = POSITION;
    while (quantity < QUANTITIES && ROLES[quantity] != port->role) quantity++;
    return quantity;
}

static Body *find_body(Robot *robot, const spinal_port_info *port) {
    if (!port->body) {
        if (robot->free_joint >= 0) return &robot->floating;
        fail("input '%s' is about a floating base, and the scene has no free joint", port->name);
    }
    int id = mj_name2id(robot->model, mjOBJ_BODY, port->body);
    if (id < 0) fail("input '%s' is about the body '%s', which the scene lacks", port->name, port->body);
    robot->bodies[id].is_sensed = true;
    return &robot->bodies[id];
}

// The components that an input is a choice of, and their count; or null.
static double *find_components(Robot *robot, double *twist, const spinal_port_info *port, int64_t *count) {
    if (port->flags & SPINAL_PORT_COMMAND) return *count = 6, port->role == SPINAL_ROLE_TWIST ? twist : NULL;
    switch (port->role) {
        case SPINAL_ROLE_POSE: return *count = 7, find_body(robot, port)->pose;
        case SPINAL_ROLE_POSITION: return *count = 3, find_body(robot, port)->pose;
        case SPINAL_ROLE_ROTATION: return *count = 4, find_body(robot, port)->pose + 3;
        case SPINAL_ROLE_TWIST: return *count = 6, find_body(robot, port)->twist;
        case SPINAL_ROLE_LINEAR_VELOCITY: return *count = 3, find_body(robot, port)->twist;
        case SPINAL_ROLE_ANGULAR_VELOCITY: return *count = 3, find_body(robot, port)->twist + 3;
        default: return NULL;
    }
}

static void connect_input(const Stage *stage, Robot *robot, Options *options, double *twist, size_t input) {
    const spinal_port_info port = port_of(stage->pipeline, input, true);
    // Those that the port lacks keep a name that is no component's.
    const char *names[] = {"0", "1", "2", "3", "4", "5", "6"};
    int64_t count, elements = 1;
    for (int axis = 0; axis < port.ndim; axis++) elements *= port.shape[axis];
    double *values = find_components(robot, twist, &port, &count);
    spinal_mapping mapping = doubles(NULL, 0);

    if (quantity_of(&port) <= EFFORT && !(port.flags & SPINAL_PORT_COMMAND)) {
        values = robot->joint_state[quantity_of(&port)];
        mapping = map_joints(robot, &port, &count);
    } else if (!values) {
        fail("the rig has no sensor for input '%s', of kind '%s'; add one in controller.c", port.name,
             port.kind ? port.kind : "none");
    } else if (port.element_names) {
        for (int64_t element = 0; element < elements; element++) {
            size_t place;
            check(spinal_role_find_component(port.role, port.element_names[element], &place));
            names[place] = port.element_names[element];
        }
        mapping = doubles(names, count);
    } else if (values == twist) {
        values = options->command;
        count = 3;
    } else if (count != 3) {
        fail("input '%s' names no components, and their order is not guessed; export it with names", port.name);
    }
    DLTensor tensor = spinal_tensor(values, SPINAL_FLOAT64, 1, &count);
    check(spinal_writer_bind(stage->sensors, input, &tensor, &mapping));
}

// One writer takes all the inputs that no feed gives, so that a tick never mixes two instants.
static void connect_inputs(Stage *stage, Robot *robot, Options *options, double *twist) {
    size_t all = info_of(stage->pipeline).input_count, *inputs = allocate(all, sizeof *inputs), count = 0;
    for (size_t input = 0; input < all; input++) {
        if (port_of(stage->pipeline, input, true).role != SPINAL_ROLE_FED) inputs[count++] = input;
    }
    check(spinal_writer_create(stage->loop, inputs, count, &stage->sensors));
    for (size_t i = 0; i < count; i++) connect_input(stage, robot, options, twist, inputs[i]);
    free(inputs);
}

static void connect_output(Controller *controller, Robot *robot, size_t output) {
    const spinal_port_info port = port_of(controller->main.pipeline, output, false);
    const Quantity quantity = quantity_of(&port);
    if (quantity == QUANTITIES) {
        if (port.role == SPINAL_ROLE_MODE) return;
        say("output '%s' is not a joint's target or gain, and drives nothing", port.name);
        return;
    }
    int64_t count;
    spinal_mapping mapping = map_joints(robot, &port, &count);
    DLTensor tensor = spinal_tensor(command_values(robot, controller->command, quantity), SPINAL_FLOAT64, 1, &count);
    check(spinal_reader_bind(controller->drives, output, &tensor, &mapping));

    uint8_t *is_driven = allocate(robot->joint_count, 1);
    if (port.element_names) {
        check(spinal_pipeline_find_driven(controller->main.pipeline, output, &mapping, is_driven));
    } else {
        memset(is_driven, 1, count);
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

static void check_modes(const Options *options, const spinal_pipeline_info *info) {
    for (const Event *event = options->events; event < options->events + options->event_count; event++) {
        bool is_known = !event->mode;
        for (size_t mode = 0; mode < info->mode_count && !is_known; mode++) {
            is_known = !strcmp(info->modes[mode], event->mode);
        }
        if (!is_known) fail("--switch: there is no mode '%s'; `spinal inspect` lists a robot's", event->mode);
    }
}

static spinal_instance *create_instance(const Controller *controller, const Options *options) {
    const spinal_pipeline *pipeline = controller->main.pipeline;
    spinal_instance *instance;
    spinal_guards *guards;
    int64_t max_age_ns = options->max_age_ms ? llround(options->max_age_ms * 1e6) : 5 * controller->period_ns;
    check(spinal_instance_create(pipeline, &instance));
    check(spinal_guards_create(pipeline, &guards));
    for (size_t input = 0; input < controller->info.input_count; input++) {
        const spinal_port_info port = port_of(pipeline, input, true);
        if (port.role == SPINAL_ROLE_FED || (port.flags & SPINAL_PORT_HAS_MAX_AGE && !options->max_age_ms)) continue;
        check(spinal_guards_set_max_input_age(guards, input, max_age_ns, SPINAL_ACTION_LATCH));
    }
    check(spinal_instance_set_guards(instance, guards));
    spinal_guards_free(guards);
    spinal_record_options recording;
    check(spinal_record_options_init(&recording, sizeof recording));
    // In lock-step, ticks may outrun the disk.
    recording.flags = options->real_time ? 0 : SPINAL_RECORD_BLOCKING;
    if (options->recording) check(spinal_instance_record(instance, options->recording, &recording));
    return instance;
}

Controller controller_create(Options *options, Robot *robot) {
    Controller controller = {.command = allocate(QUANTITIES * robot->joint_count, sizeof(Command))};
    Stage *main = &controller.main, feed = {0};
    check(spinal_set_log_callback(print_log_line, NULL, SPINAL_LOG_WARNING));
    spinal_load_options loading;
    check(spinal_load_options_init(&loading, sizeof loading));
    loading.flags = options->recipe ? SPINAL_LOAD_RECIPE : 0;
    loading.weights = options->int16 ? SPINAL_WEIGHTS_INT16 : SPINAL_WEIGHTS_F32;
    loading.joint_names = options->joint_names;
    loading.joint_name_count = options->joint_name_count;
    loading.guards = options->guards;
    check(spinal_pipeline_load(options->pipeline, &loading, &main->pipeline));
    controller.info = info_of(main->pipeline);
    check_modes(options, &controller.info);
    double rate = options->rate ? options->rate : controller.info.frequency;
    if (rate < 1e-3) fail("the pipeline states no rate; pass --rate");
    controller.period_ns = llround(1e9 / rate);

    spinal_loop_options timing;
    check(spinal_loop_options_init(&timing, sizeof timing));
    timing.period_ns = controller.period_ns;
    timing.latency_ns = llround(options->latency_ms * 1e6);
    timing.flags = options->real_time ? 0 : SPINAL_LOOP_MANUAL_CLOCK;
    check(spinal_loop_create(create_instance(&controller, options), &timing, &main->loop));

    controller.twist = allocate(6, sizeof(double));
    mju_copy(controller.twist, options->command, 2);
    controller.twist[5] = options->command[2];
    connect_inputs(main, robot, options, controller.twist);
    // Each feed gives one input at least.
    controller.feeds = allocate(controller.info.input_count, sizeof feed);
    while (spinal_loop_get_feed(main->loop, controller.feed_count, &feed.loop, &feed.pipeline) == SPINAL_OK) {
        connect_inputs(&feed, robot, options, controller.twist);
        controller.feeds[controller.feed_count++] = feed;
    }
    check(spinal_reader_create(main->loop, &controller.drives));
    for (size_t output = 0; output < controller.info.output_count; output++) connect_output(&controller, robot, output);
    check_gains(robot);
    return controller;
}

static void commit(const Stage *stage) {
    if (spinal_writer_commit(stage->sensors, SPINAL_NOW, NULL) != SPINAL_OK) {
        fail("%s", spinal_writer_last_error(stage->sensors));
    }
}

void controller_commit(Controller *controller) {
    commit(&controller->main);
    for (size_t feed = 0; feed < controller->feed_count; feed++) commit(&controller->feeds[feed]);
}

void controller_swap(Controller *controller) {
    spinal_instance *instance;
    check(spinal_instance_create(controller->main.pipeline, &instance));
    check(spinal_loop_swap(controller->main.loop, instance, NULL));
}

static void free_stage(Stage *stage) {
    spinal_writer_free(stage->sensors);
    spinal_loop_free(stage->loop);
    spinal_pipeline_free(stage->pipeline);
}

void controller_free(Controller *controller) {
    spinal_reader_free(controller->drives);
    free_stage(&controller->main);
    for (size_t feed = 0; feed < controller->feed_count; feed++) free_stage(&controller->feeds[feed]);
    free(controller->feeds);
    free(controller->twist);
    free(controller->command);
}
