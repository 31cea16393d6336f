#include "sensors.hpp"

namespace spinal_controller {

namespace {

// For `count` doubles in ROS's order.
spinal::Mapping map_components(const spinal_port_info &port, size_t count) {
    spinal::Mapping mapping{{}, SPINAL_CONVERT};
    if (!port.element_names) {
        if (count == 3 && port.element_count == 3) return mapping;
        refuse("input " + quoted(port.name) + " does not name its components, and their order is not guessed; " +
               "export it with names");
    }
    // Those that the port lacks keep a name that is no component's.
    for (size_t place = 0; place < count; place++) mapping.names.push_back(std::to_string(place));
    for (size_t element = 0; element < port.element_count; element++) {
        auto place = spinal::find_component(port.role, port.element_names[element]);
        if (!place) refuse("input " + quoted(port.name) + ": " + place.message());
        mapping.names.at(*place) = port.element_names[element];
    }
    return mapping;
}

const char *imu_field(const spinal_port_info &port) {
    switch (is_command(port) ? SPINAL_ROLE_OTHER : port.role) {
    case SPINAL_ROLE_ROTATION: return "orientation";
    case SPINAL_ROLE_ANGULAR_VELOCITY: return "angular_velocity";
    case SPINAL_ROLE_LINEAR_ACCELERATION: return "linear_acceleration";
    default: return nullptr;
    }
}

}  // namespace

Sensors::Sensors(const spinal::Pipeline &pipeline, spinal::Loop &loop, const Settings &settings) {
    // The drives need these, whatever the pipeline reads.
    claim_joints(POSITION, settings);
    claim_joints(VELOCITY, settings);
    connect(pipeline, loop, settings);
    for (size_t index = 0; auto feed = loop.feed(index); index++) connect(feed->second, feed->first, settings);
}

void Sensors::connect(const spinal::Pipeline &pipeline, spinal::Loop &loop, const Settings &settings) {
    std::vector<size_t> plain, dated;
    for (size_t input = 0; input < pipeline.info().or_throw().input_count; input++) {
        const spinal::PortInfo port = pipeline.input(input).or_throw();
        if (port.role == SPINAL_ROLE_FED) continue;
        (is_command(port) && port.flags & SPINAL_PORT_HAS_MAX_AGE ? dated : plain).push_back(input);
    }
    // One writer takes all the state, so that a tick never mixes two updates.
    for (auto [inputs, writers] : {std::pair(&plain, &writers_), std::pair(&dated, &dated_writers_)}) {
        if (inputs->empty()) continue;
        writers->push_back(spinal::Writer::create(loop, *inputs).or_throw());
        for (size_t input : *inputs) bind(writers->back(), input, pipeline.input(input).or_throw(), settings);
    }
}

void Sensors::bind(spinal::Writer &writer, size_t input, const spinal_port_info &port, const Settings &settings) {
    if (Quantity quantity = quantity_of(port); quantity <= EFFORT && !is_command(port)) {
        writer.bind(input, claim_joints(quantity, settings), map_joints(port, port.element_names, settings)).or_throw();
    } else if (const char *field = imu_field(port)) {
        std::vector<double> &values = claim_imu(port, field, settings);
        writer.bind(input, values, map_components(port, values.size())).or_throw();
    } else if (port.role != SPINAL_ROLE_TWIST || !is_command(port)) {
        refuse("nothing feeds input " + quoted(port.name) + ", of kind " + quoted(port.kind ? port.kind : "none") +
               ": the controller has joints, IMUs and a velocity command. Give it numbers under `inputs` in a " +
               "robot's file, or use the ROS 2 node");
    } else if (port.element_names) {
        writer.bind(input, twist_, map_components(port, twist_.size())).or_throw();
    } else {
        writer.bind(input, planar_twist_, map_components(port, planar_twist_.size())).or_throw();
    }
}

std::vector<double> &Sensors::claim_joints(Quantity quantity, const Settings &settings) {
    std::vector<double> &values = joints_[quantity];
    if (!values.empty()) return values;
    values.assign(settings.joints.size(), UNKNOWN);
    for (size_t joint = 0; joint < values.size(); joint++) {
        interfaces_.push_back({settings.joints[joint] + "/" + settings.interface_names[quantity], &values[joint]});
    }
    return values;
}

std::vector<double> &Sensors::claim_imu(const spinal_port_info &port, const std::string &field,
                                        const Settings &settings) {
    std::string sensor = port.body ? "" : settings.imu;
    if (port.body && settings.body_imus.count(port.body)) sensor = settings.body_imus.at(port.body);
    if (sensor.empty()) {
        std::string parameter = port.body ? std::string("body_imus.") + port.body : "imu";
        refuse("input " + quoted(port.name) + " needs an IMU; give its name as the parameter " + quoted(parameter));
    }
    const std::string prefix = sensor + "/" + field + ".";
    auto [entry, is_new] = imus_.try_emplace(prefix, port.role == SPINAL_ROLE_ROTATION ? 4 : 3, UNKNOWN);
    std::vector<double> &values = entry->second;
    for (size_t i = 0; is_new && i < values.size(); i++) interfaces_.push_back({prefix + "xyzw"[i], &values[i]});
    return values;
}

void Sensors::commit(const Twist &command, int64_t command_time_ns) noexcept {
    twist_ = command;
    planar_twist_ = {command[0], command[1], command[5]};
    // A commit that fails lets its inputs age, and the guards see that.
    for (spinal::Writer &writer : dated_writers_) static_cast<void>(writer.commit(command_time_ns));
    for (spinal::Writer &writer : writers_) static_cast<void>(writer.commit());
}

}  // namespace spinal_controller
