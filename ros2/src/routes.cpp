#include "routes.hpp"

#include <geometry_msgs/msg/twist.h>
#include <rcutils/logging.h>
#include <sensor_msgs/msg/imu.h>

#include <algorithm>
#include <cctype>
#include <regex>

namespace spinal_ros {

namespace {

// A part of a message, by the name that the parameter `field` gives it.
struct Field {
    const char *name;
    Type type;
    // The column of a JointState, or the offset of an Imu's vector.
    size_t place;
    // The usual topic for an input and for an output; null where the field serves no such port.
    const char *input_topic, *output_topic;
};

const Field FIELDS[] = {
    {"position", Type::JointState, 0, "joint_states", "joint_targets"},
    {"velocity", Type::JointState, 1, "joint_states", "joint_targets"},
    {"effort", Type::JointState, 2, "joint_states", "joint_targets"},
    {"kp", Type::JointState, 0, nullptr, "joint_gains"},
    {"kd", Type::JointState, 1, nullptr, "joint_gains"},
    {"orientation", Type::Imu, offsetof(sensor_msgs__msg__Imu, orientation), "imu", nullptr},
    {"angular_velocity", Type::Imu, offsetof(sensor_msgs__msg__Imu, angular_velocity), "imu", nullptr},
    {"linear_acceleration", Type::Imu, offsetof(sensor_msgs__msg__Imu, linear_acceleration), "imu", nullptr},
    {"twist", Type::Twist, 0, "cmd_vel", nullptr},
    {"array", Type::Array, 0, "~/inputs/", "~/outputs/"},
};

const char *const TYPE_NAMES[] = {"JointState", "Imu", "Twist", "Float32MultiArray"};

const char *usual_topic(const Field &field, Side side) {
    return side == Side::Inputs ? field.input_topic : field.output_topic;
}

const Field *find_field(const std::string &name, Side side) {
    for (const Field &field : FIELDS) {
        if (name == field.name && usual_topic(field, side)) return &field;
    }
    return nullptr;
}

// What a port's kind says. Newer descriptions leave out the direction, and mark a setpoint instead.
struct Meaning {
    std::string field = "array";
    bool is_command;

    explicit Meaning(const spinal_port_info &port) {
        std::string kind = port.kind ? port.kind : "";
        is_command = port.is_setpoint || kind == "velocity_command";
        for (std::string direction : {"state/", "command/", "target/"}) {
            if (kind.rfind(direction, 0) != 0) continue;
            kind.erase(0, direction.size());
            is_command |= direction != "state/";
        }
        static const std::map<std::string, std::string> OF_ANY = {
            {"joint/position", "position"}, {"joint/velocity", "velocity"}, {"joint/effort", "effort"},
            {"joint/torques", "effort"},    {"kp", "kp"},                   {"kd", "kd"}};
        static const std::map<std::string, std::string> OF_STATE = {
            {"body/rotation", "orientation"},
            {"body/angular_velocity", "angular_velocity"},
            {"body/linear_acceleration", "linear_acceleration"}};
        if (OF_ANY.count(kind)) field = OF_ANY.at(kind);
        if (!is_command && OF_STATE.count(kind)) field = OF_STATE.at(kind);
        if (is_command && (kind == "body/velocity" || kind == "velocity_command")) field = "twist";
    }
};

// A name as one part of a topic's or a parameter's name: letters, digits and single underscores.
std::string token(const std::string &name) {
    constexpr size_t LONGEST = 64;
    std::string result;
    for (unsigned char letter : name.substr(0, LONGEST)) {
        if (letter < 128 && std::isalnum(letter)) {
            result += static_cast<char>(letter);
        } else if (!result.empty() && result.back() != '_') {
            result += '_';
        }
    }
    return result.empty() || std::isdigit(result.front()) ? "port_" + result : result;
}

// A token for each port: of its short name if that is unique, else of its full name, else with a number too.
std::vector<std::string> tokens_of(const std::vector<spinal::PortInfo> &ports) {
    std::map<std::string, int> uses;
    for (const auto &port : ports) uses[token(port.short_name)]++;
    std::vector<std::string> tokens;
    std::set<std::string> taken;
    for (const auto &port : ports) {
        const std::string stem = token(uses[token(port.short_name)] == 1 ? port.short_name : port.name);
        std::string name = stem;
        for (int number = 2; !taken.insert(name).second; number++) {
            name = stem + (stem.back() == '_' ? "" : "_") + std::to_string(number);
        }
        tokens.push_back(name);
    }
    return tokens;
}

// The names of a port's elements, if one axis holds them all.
std::vector<std::string> element_names(const spinal::Pipeline &pipeline, Side side, size_t index,
                                       const spinal_port_info &port) {
    for (int axis = port.ndim - 1; axis >= 0; axis--) {
        auto info = (side == Side::Inputs ? pipeline.input_axis(index, axis) : pipeline.output_axis(index, axis));
        spinal::AxisInfo labels = std::move(info).or_throw();
        if (labels.name_count == port.element_count && static_cast<size_t>(port.shape[axis]) == port.element_count) {
            return {labels.names, labels.names + labels.name_count};
        }
    }
    return {};
}

// The offset in an Imu or a Twist of the component that has this name.
std::optional<size_t> offset_of(const Field &field, const std::string &name) {
    static const std::regex QUATERNION("q?_?[xyzw]"), VECTOR("(\\w*_|[aw])?[xyz]");
    static const std::regex LINEAR("(v_?|lin_|lin_vel_|linear[_.])[xyz]");
    static const std::regex ANGULAR("(w_?|ang_|ang_vel_|angular[_.])[xyz]");
    constexpr size_t LONGEST = 16;
    if (name.empty() || name.size() > LONGEST) return std::nullopt;
    size_t component = std::string("xyzw").find(name.back()) * sizeof(double);
    if (field.type == Type::Imu) {
        bool is_quaternion = field.name == std::string("orientation");
        if (std::regex_match(name, is_quaternion ? QUATERNION : VECTOR)) return field.place + component;
    } else if (std::regex_match(name, LINEAR)) {
        return offsetof(geometry_msgs__msg__Twist, linear) + component;
    } else if (std::regex_match(name, ANGULAR)) {
        return offsetof(geometry_msgs__msg__Twist, angular) + component;
    }
    return std::nullopt;
}

// Places each element in the field, or says why it cannot. An order is never guessed where several are in use.
std::optional<std::string> place(Route &route, const Field &field) {
    route.type = field.type;
    if (field.type == Type::Array) return std::nullopt;
    bool is_vector = field.type == Type::Imu && field.name != std::string("orientation");
    if (route.names.empty() && is_vector && route.port.element_count == 3) route.names = {"x", "y", "z"};
    if (field.type == Type::Imu && !is_vector && route.port.element_count != 4) return "it is not one quaternion";
    if (route.names.empty()) return "its elements lack a name each";
    if (std::set(route.names.begin(), route.names.end()).size() < route.names.size()) return "it repeats a name";
    if (field.type == Type::JointState) {
        route.column = field.place;
        return std::nullopt;
    }
    for (const std::string &name : route.names) {
        std::optional<size_t> offset = offset_of(field, name);
        if (!offset) return "'" + name + "' is not a component of " + field.name;
        route.offsets.push_back(*offset);
    }
    return std::nullopt;
}

void choose_topic(const Node &node, Parameters &parameters, Side side, const std::string &token, Route &route) {
    const Field &array = *find_field("array", side);
    Meaning meaning(route.port);
    std::optional<std::string> wanted = parameters.text(route.prefix + "field");
    const Field *field = find_field(wanted.value_or(meaning.field), side);
    if (!field && wanted) {
        std::vector<std::string> known;
        for (const Field &other : FIELDS) {
            if (usual_topic(other, side)) known.push_back(other.name);
        }
        throw std::runtime_error("parameter '" + route.prefix + "field' must be one of " + join(known));
    }
    if (!field) field = &array;

    if (std::optional<std::string> obstacle = place(route, *field)) {
        std::string message = "port '" + std::string(route.port.name) + "' cannot use the field " + field->name + ": " +
                              *obstacle + "; set " + route.prefix + "names or " + route.prefix + "field";
        if (wanted) throw std::runtime_error(message);
        node.log(RCUTILS_LOG_SEVERITY_WARN, message);
        field = &array;
        route.type = Type::Array;
    }

    std::string topic = usual_topic(*field, side);
    if (route.type == Type::Array) topic += token;
    if (route.type == Type::JointState && side == Side::Inputs && meaning.is_command) topic = "joint_commands";
    std::optional<std::string> given = parameters.text(route.prefix + "topic");
    route.topic = node.resolve(given.value_or(topic));
    node.log(RCUTILS_LOG_SEVERITY_INFO, route.prefix + "topic: " + route.topic + " (" +
                                            TYPE_NAMES[static_cast<int>(route.type)] + ", " + field->name +
                                            ") for port '" + route.port.name + "'");
}

// Two outputs cannot fill one place. Two inputs that would read one part of an Imu are likely to be of two bodies.
bool collide(const Route &first, const Route &second, Side side) {
    auto overlap = [](const auto &some, const auto &others) {
        return std::find_first_of(some.begin(), some.end(), others.begin(), others.end()) != some.end();
    };
    if (first.type != second.type) return true;
    if (side == Side::Inputs) return first.type == Type::Imu && overlap(first.offsets, second.offsets);
    return first.type == Type::Array || (first.column == second.column && overlap(first.names, second.names));
}

}  // namespace

std::vector<Route> plan_routes(const Node &node, const spinal::Pipeline &pipeline, Parameters &parameters, Side side) {
    bool is_input = side == Side::Inputs;
    spinal::PipelineInfo info = pipeline.info().or_throw();
    std::vector<spinal::PortInfo> ports(is_input ? info.input_count : info.output_count);
    for (size_t i = 0; i < ports.size(); i++) ports[i] = (is_input ? pipeline.input(i) : pipeline.output(i)).or_throw();

    std::vector<Route> routes;
    for (const std::string &token : tokens_of(ports)) {
        size_t index = routes.size();
        std::string prefix = (is_input ? "inputs." : "outputs.") + token + ".";
        Route route{index, ports[index], prefix, "", Type::Array, parameters.texts(prefix + "names")};
        route.values.resize(route.port.element_count);
        if (route.names.empty()) {
            route.names = element_names(pipeline, side, index, route.port);
        } else if (route.names.size() != route.values.size()) {
            throw std::runtime_error("parameter '" + prefix + "names' must have " +
                                     std::to_string(route.values.size()) + " names, one for each element");
        }
        choose_topic(node, parameters, side, token, route);

        bool is_meant = is_input && parameters.text(prefix + "topic");
        for (const Route &other : routes) {
            if (other.topic != route.topic || (is_meant && other.type == route.type)) continue;
            if (!collide(other, route, side)) continue;
            throw std::runtime_error("ports '" + std::string(other.port.name) + "' and '" + route.port.name +
                                     "' collide on " + route.topic + "; set " + prefix + "topic");
        }
        routes.push_back(std::move(route));
    }
    return routes;
}

std::map<std::string, std::vector<Route *>> by_topic(std::vector<Route> &routes) {
    std::map<std::string, std::vector<Route *>> topics;
    for (Route &route : routes) topics[route.topic].push_back(&route);
    return topics;
}

}  // namespace spinal_ros
