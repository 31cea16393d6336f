#include <stdlib.h>
#include <string.h>

#include "rig.h"

// MuJoCo would otherwise write a log file into the current folder.
static void print_warning(const char *message) { say("MuJoCo: %s", message); }

static int find_actuator(const mjModel *model, int joint) {
    for (int actuator = 0; actuator < model->nactuator; actuator++) {
        if (model->actuator_trntype[actuator] == mjTRN_JOINT && model->actuator_trnid[2 * actuator] == joint) {
            return actuator;
        }
    }
    return -1;
}

static void find_joints(Robot *robot) {
    const mjModel *model = robot->model;
    robot->joints = allocate(model->njnt, sizeof *robot->joints);
    robot->joint_names = allocate(model->njnt, sizeof *robot->joint_names);
    for (int id = 0; id < model->njnt; id++) {
        const char *name = mj_id2name(model, mjOBJ_JOINT, id);
        if (model->jnt_type[id] == mjJNT_FREE && robot->free_joint < 0) robot->free_joint = id;
        if (!name || (model->jnt_type[id] != mjJNT_HINGE && model->jnt_type[id] != mjJNT_SLIDE)) continue;

        Joint joint = {name, model->jnt_qposadr[id], model->jnt_dofadr[id], .actuator = find_actuator(model, id)};
        if (joint.actuator >= 0 && model->actuator_biastype[joint.actuator] == mjBIAS_AFFINE) {
            joint.servo_kp = -model->actuator_biasprm[mjNBIAS * joint.actuator + 1];
        }
        robot->joint_names[robot->joint_count] = name;
        robot->joints[robot->joint_count++] = joint;
    }
    for (int quantity = POSITION; quantity <= EFFORT; quantity++) {
        robot->joint_state[quantity] = allocate(robot->joint_count, sizeof(double));
    }
}

static int find_base(const Robot *robot, const char *name) {
    if (name) {
        int body = mj_name2id(robot->model, mjOBJ_BODY, name);
        if (body < 0) fail("the scene has no body '%s'", name);
        return body;
    }
    if (robot->free_joint >= 0) return robot->model->jnt_bodyid[robot->free_joint];
    int highest = 0;
    for (int body = 1; body < robot->model->nbody; body++) {
        if (robot->data->xpos[3 * body + 2] > robot->data->xpos[3 * highest + 2]) highest = body;
    }
    return highest;
}

static int find_crossed_joint(const Robot *robot, const char *name, size_t length) {
    for (int i = 0; i < robot->joint_count; i++) {
        if (strlen(robot->joint_names[i]) == length && !strncmp(robot->joint_names[i], name, length)) return i;
    }
    fail("--cross: the scene has no joint '%.*s'", (int)length, name);
}

static void cross_joints(Robot *robot, const char *names) {
    const char *comma = strchr(names, ',');
    if (!comma) fail("--cross takes two joints such as hip,knee, not '%s'", names);
    robot->crossed[0] = find_crossed_joint(robot, names, comma - names);
    robot->crossed[1] = find_crossed_joint(robot, comma + 1, strlen(comma + 1));
}

Robot robot_load(const Options *options) {
    mju_user_warning = print_warning;
    char message[1000];
    Robot robot = {.model = mj_loadXML(options->scene, NULL, message, sizeof message), .free_joint = -1};
    if (!robot.model) {
        for (char *end; (end = strchr(message, '\n'));) *end = ' ';
        fail("%s: %s", options->scene, message);
    }
    // A simulation that blows up must not start afresh, as if nothing had happened.
    robot.model->opt.disableflags |= mjDSBL_AUTORESET;
    robot.data = mj_makeData(robot.model);

    int keyframe = mj_name2id(robot.model, mjOBJ_KEY, options->keyframe ? options->keyframe : "home");
    if (keyframe < 0 && options->keyframe) fail("the scene has no keyframe '%s'", options->keyframe);
    mj_resetDataKeyframe(robot.model, robot.data, keyframe);
    mj_forward(robot.model, robot.data);

    find_joints(&robot);
    if (options->crossed) cross_joints(&robot, options->crossed);
    robot.is_xyzw = options->xyzw;
    robot.bodies = allocate(robot.model->nbody, sizeof *robot.bodies);
    robot.base = find_base(&robot, options->base);
    return robot;
}

// MuJoCo's quaternions have w first.
static void set_pose(const Robot *robot, Body *body, const double *position, const double *rotation) {
    mju_copy3(body->pose, position);
    for (int i = 0; i < 4; i++) body->pose[3 + i] = rotation[(i + 1 + robot->is_xyzw) % 4];
}

void robot_sense(Robot *robot) {
    const mjData *data = robot->data;
    for (int i = 0; i < robot->joint_count; i++) {
        const int *crossed = robot->crossed;
        const Joint *joint = &robot->joints[i == crossed[0] ? crossed[1] : i == crossed[1] ? crossed[0] : i];
        robot->joint_state[POSITION][i] = data->qpos[joint->position_address];
        robot->joint_state[VELOCITY][i] = data->qvel[joint->velocity_address];
        robot->joint_state[EFFORT][i] = data->qfrc_actuator[joint->velocity_address];
    }
    for (int id = 0; id < robot->model->nbody; id++) {
        Body *body = &robot->bodies[id];
        if (!body->is_sensed) continue;
        double angular_first[6];
        mj_objectVelocity(robot->model, data, mjOBJ_XBODY, id, angular_first, 1);
        set_pose(robot, body, data->xpos + 3 * id, data->xquat + 4 * id);
        mju_copy3(body->twist, angular_first + 3);
        mju_copy3(body->twist + 3, angular_first);
    }
    if (robot->free_joint < 0) return;

    const double *pose = data->qpos + robot->model->jnt_qposadr[robot->free_joint];
    const double *velocity = data->qvel + robot->model->jnt_dofadr[robot->free_joint];
    double world_to_body[4];
    set_pose(robot, &robot->floating, pose, pose + 3);
    mju_negQuat(world_to_body, pose + 3);
    mju_rotVecQuat(robot->floating.twist, velocity, world_to_body);
    mju_copy3(robot->floating.twist + 3, velocity + 3);
}

// A joint's torque, but for the term in its own velocity.
static double force(const Robot *robot, Command *command, int i) {
    const Joint *joint = &robot->joints[i];
    double values[QUANTITIES];
    for (int quantity = 0; quantity < QUANTITIES; quantity++) {
        values[quantity] = command_values(robot, command, quantity)[i];
    }
    double kp = !joint->is_given[POSITION] ? 0 : joint->is_given[KP] ? values[KP] : joint->servo_kp;
    double error = values[POSITION] - robot->data->qpos[joint->position_address];
    return values[EFFORT] + values[KD] * values[VELOCITY] + kp * error;
}

double robot_torque(const Robot *robot, Command *command, int joint) {
    double velocity = robot->data->qvel[robot->joints[joint].velocity_address];
    return force(robot, command, joint) - command_values(robot, command, KD)[joint] * velocity;
}

// Makes the joint's actuator a plain motor, and sets its force.
static void drive(Robot *robot, const Joint *joint, double force, double kd) {
    mjModel *model = robot->model;
    int control = model->actuator_ctrladr[joint->actuator];
    if (joint->servo_kp) {
        model->actuator_biasprm[mjNBIAS * joint->actuator + 1] = 0;
        // A servo's range is one of positions.
        model->actuator_ctrllimited[control] = 0;
    }
    model->actuator_gainprm[mjNGAIN * joint->actuator] = 1;
    // MuJoCo supplies the term in the joint's own velocity.
    if (joint->is_given[KD]) {
        // On a light joint one explicit step would overshoot, and the simulation would blow up.
        if (kd * model->opt.timestep * model->dof_invweight0[joint->velocity_address] > 2) {
            model->opt.disableflags &= ~mjDSBL_EULERDAMP;
        }
        model->dof_damping[joint->velocity_address] = kd;
        model->actuator_biasprm[mjNBIAS * joint->actuator + 2] = 0;
    }
    robot->data->ctrl[control] = force / model->actuator_gear[6 * model->actuator_outadr[joint->actuator]];
}

void robot_step(Robot *robot, Command *command) {
    for (int i = 0; command && i < robot->joint_count; i++) {
        const Joint *joint = &robot->joints[i];
        if (!joint->is_given[POSITION] && !joint->is_given[VELOCITY] && !joint->is_given[EFFORT]) continue;
        drive(robot, joint, force(robot, command, i), command_values(robot, command, KD)[i]);
    }
    mj_step(robot->model, robot->data);
}

const double *robot_base_position(const Robot *robot) { return robot->data->xpos + 3 * robot->base; }

void robot_free(Robot *robot) {
    for (int quantity = POSITION; quantity <= EFFORT; quantity++) free(robot->joint_state[quantity]);
    free(robot->joint_names);
    free(robot->joints);
    free(robot->bodies);
    mj_deleteData(robot->data);
    mj_deleteModel(robot->model);
}
