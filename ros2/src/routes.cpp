#include "routes.hpp"

#include <geometry_msgs/msg/twist.h>
#include <rcutils/logging.h>
#include <sensor_msgs/msg/imu.h>

#include <algorithm>
#include <cctype>

#include "images.hpp"

namespace spinal_ros {

namespace {

// A part of a message, by the name that the parameter `field` gives it.
struct Field {
    const char *name;
    spinal_role role;
    Type type;
    // The column of a JointState, or the offset of the first component in an Imu or a Twist.
    size_t place;
    // The usual topic for an input and for an output; null where the field serves no such port.
    const char *input_topic, *output_topic;
};

using Imu = sensor_msgs__msg__Imu;

const Field FIELDS[] = {
    {"position", SPINAL_ROLE_JOINT_POSITION, Type::JointState, 0, "joint_states", "joint_targets"},
    {"velocity", SPINAL_ROLE_JOINT_VELOCITY, Type::JointState, 1, "joint_states", "joint_targets"},
    {"effort", SPINAL_ROLE_JOINT_EFFORT, Type::JointState, 2, "joint_states", "joint_targets"},
    {"kp", SPINAL_ROLE_KP, Type::JointState, 0, nullptr, "joint_gains"},
    {"kd", SPINAL_ROLE_KD, Type::JointState, 1, nullptr, "joint_gains"},
    {"orientation", SPINAL_ROLE_ROTATION, Type::Imu, offsetof(Imu, orientation), "imu", nullptr},
    {"angular_velocity", SPINAL_ROLE_ANGULAR_VELOCITY, Type::Imu, offsetof(Imu, angular_velocity), "imu", nullptr},
    {"linear_acceleration", SPINAL_ROLE_LINEAR_ACCELERATION, Type::Imu, offsetof(Imu, linear_acceleration), "imu",
     nullptr},
    {"twist", SPINAL_ROLE_TWIST, Type::Twist, 0, "cmd_vel", nullptr},
    {"image", SPINAL_ROLE_IMAGE, Type::Image, 0, "~/images/", nullptr},
    {"array", SPINAL_ROLE_OTHER, Type::Array, 0, "~/inputs/", "~/outputs/"},
};
const Field &ARRAY = *std::rbegin(FIELDS);

static_assert(offsetof(geometry_msgs__msg__Twist, angular) == 3 * sizeof(double), "a twist is six doubles in a row");

const char *const TYPE_NAMES[] = {"JointState", "Imu", "Twist", "Image", "Float32MultiArray"};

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

// An Imu only measures, and a Twist only commands.
bool suits(const Field &field, const spinal_port_info &port) {
    bool is_command = port.flags & SPINAL_PORT_COMMAND;
    return field.role == port.role && field.type != (is_command ? Type::Imu : Type::Twist);
}

// Version 0.1 took these inputs as arrays whatever their role, and a system that sends them so must go on working.
bool was_array(const spinal_port_info &port) {
    const std::string kind = port.kind ? port.kind : "";
    return port.role == SPINAL_ROLE_IMAGE || kind.find("frame/") != std::string::npos ||
           (kind == "body/velocity" && !port.is_setpoint);
}

// Places each element in the field, or says why it cannot. An order is never guessed where several are in use.
std::optional<std::string> place(Route &route, const Field &field) {
    if (field.type == Type::Array) return std::nullopt;
    if (field.type == Type::Image) {
        if (holds_one_image(route.port)) return std::nullopt;
        return "it is not one image of 1, 3 or 4 channels";
    }
    bool is_rotation = field.role == SPINAL_ROLE_ROTATION, is_vector = field.type == Type::Imu && !is_rotation;
    if (route.names.empty() && is_vector && route.port.element_count == 3) route.names = {"x", "y", "z"};
    if (is_rotation && route.port.element_count != 4) return "it is not one quaternion";
    if (route.names.empty()) return "its elements lack a name each";
    if (std::set(route.names.begin(), route.names.end()).size() < route.names.size()) return "it repeats a name";
    if (field.type == Type::JointState) {
        route.column = field.place;
        return std::nullopt;
    }
    for (const std::string &name : route.names) {
        spinal::Result<size_t> component = spinal::find_component(field.role, name);
        if (!component) return "'" + name + "' is not a component of " + field.name;
        route.offsets.push_back(field.place + *component * sizeof(double));
    }
    return std::nullopt;
}

class Planner {
public:
    Planner(const Node &node, const spinal::Pipeline &pipeline, Parameters &parameters, Side side, Routes &routes)
        : node_(node), pipeline_(pipeline), parameters_(parameters), is_input_(side == Side::Inputs), routes_(routes) {}

    void plan(size_t loop) {
        const size_t first = routes_.size();
        for (Route &route : list_ports(loop)) add(std::move(route));
        // These come last, so that they never take a topic from another port.
        for (size_t i = first, end = routes_.size(); i < end; i++) {
            if (prefers_array(routes_[i])) add_usual_message(routes_[i]);
        }
        for (size_t i = first; i < routes_.size(); i++) {
            if (routes_[i].type == Type::Image) read_image_settings(routes_[i]);
        }
    }

private:
    // A port's token is of its short name if that is unique, else of its full name, else with a number too.
    std::vector<Route> list_ports(size_t loop) const {
        std::map<std::string, int> uses;
        std::set<std::string> taken;
        for (const Route &route : routes_) {
            uses[route.token]++;
            taken.insert(route.token);
        }
        std::vector<Route> ports;
        spinal::PipelineInfo info = pipeline_.info().or_throw();
        for (size_t index = 0; index < (is_input_ ? info.input_count : info.output_count); index++) {
            spinal::PortInfo port = (is_input_ ? pipeline_.input(index) : pipeline_.output(index)).or_throw();
            if (is_input_ && port.role == SPINAL_ROLE_FED) continue;
            ports.push_back({loop, index, port, token(port.short_name), ""});
            uses[ports.back().token]++;
        }
        for (Route &route : ports) {
            const std::string stem = uses[route.token] == 1 ? route.token : token(route.port.name);
            route.token = stem;
            for (int number = 2; !taken.insert(route.token).second; number++) {
                route.token = stem + (stem.back() == '_' ? "" : "_") + std::to_string(number);
            }
            route.prefix = (is_input_ ? "inputs." : "outputs.") + route.token + ".";
        }
        return ports;
    }

    const char *usual_topic(const Field &field) const { return is_input_ ? field.input_topic : field.output_topic; }

    const Field &usual_field(const spinal_port_info &port) const {
        for (const Field &field : FIELDS) {
            if (usual_topic(field) && suits(field, port)) return field;
        }
        return ARRAY;
    }

    bool is_given(const Route &route, const char *name) const { return parameters_.has(route.prefix + name); }

    bool prefers_array(const Route &route) const {
        return is_input_ && was_array(route.port) && !is_given(route, "field");
    }

    const Field &wanted_field(const Route &route) {
        std::optional<std::string> wanted = parameters_.text(route.prefix + "field");
        if (!wanted) return prefers_array(route) ? ARRAY : usual_field(route.port);
        std::vector<std::string> known;
        for (const Field &field : FIELDS) {
            if (!usual_topic(field)) continue;
            if (*wanted == field.name) return field;
            known.push_back(field.name);
        }
        throw std::runtime_error("parameter '" + route.prefix + "field' must be one of " + join(known));
    }

    // Gives a route a field and that field's usual topic, if it can.
    bool try_field(Route &route, const Field &field) {
        if (std::optional<std::string> obstacle = place(route, field)) {
            std::string names = field.type == Type::Image ? "" : route.prefix + "names or ";
            std::string message = "port '" + std::string(route.port.name) + "' cannot use the field " + field.name +
                                  ": " + *obstacle + "; set " + names + route.prefix + "field";
            if (is_given(route, "field")) throw std::runtime_error(message);
            node_.log(RCUTILS_LOG_SEVERITY_WARN, message);
            return false;
        }
        route.type = field.type;
        route.topic = usual_topic(field);
        if (route.topic.back() == '/') route.topic += route.token;
        bool is_command = route.port.flags & SPINAL_PORT_COMMAND;
        if (field.type == Type::JointState && is_input_ && is_command) route.topic = "joint_commands";
        return true;
    }

    void add(Route route) {
        const size_t count = route.port.element_count;
        route.values.resize(count);
        route.names = parameters_.texts(route.prefix + "names");
        if (route.names.empty() && route.port.element_names) {
            route.names.assign(route.port.element_names, route.port.element_names + count);
        }
        if (!route.names.empty() && route.names.size() != count) {
            throw std::runtime_error("parameter '" + route.prefix + "names' must have " + std::to_string(count) +
                                     " names, one for each element");
        }
        const Field *field = &wanted_field(route);
        if (!try_field(route, *field)) try_field(route, *(field = &ARRAY));
        route.topic = node_.resolve(parameters_.text(route.prefix + "topic").value_or(route.topic));
        for (const Route &other : routes_) {
            if (other.topic != route.topic || !collide(other, route)) continue;
            throw std::runtime_error("ports '" + std::string(other.port.name) + "' and '" + route.port.name +
                                     "' collide on " + route.topic + "; set " + route.prefix + "topic");
        }
        keep(std::move(route), *field);
    }

    // Two outputs cannot fill one place. Two inputs of a pipeline on one part of an Imu are likely to be of two bodies.
    bool collide(const Route &first, const Route &second) const {
        auto overlap = [](const auto &some, const auto &others) {
            return std::find_first_of(some.begin(), some.end(), others.begin(), others.end()) != some.end();
        };
        if (first.type != second.type) return true;
        if (!is_input_) {
            return first.type == Type::Array || (first.column == second.column && overlap(first.names, second.names));
        }
        return first.type == Type::Imu && first.loop == second.loop && !is_given(second, "topic") &&
               overlap(first.offsets, second.offsets);
    }

    // Lets an input that was an array take its role's message too.
    void add_usual_message(Route &array) {
        const Field &field = usual_field(array.port);
        if (field.type == Type::Array) return;
        auto stay = [&](const std::string &reason) {
            node_.log(RCUTILS_LOG_SEVERITY_WARN, "port '" + std::string(array.port.name) + "' is an array, since " +
                                                     reason + "; set " + array.prefix + "topic, and " + array.prefix +
                                                     "field to " + field.name + " or array");
        };
        if (is_given(array, "topic")) return stay("it has a topic and no field");
        Route route = array;
        if (!try_field(route, field)) return;
        if (route.type == Type::Imu && route.port.body) route.topic += "/" + token(route.port.body);
        route.topic = node_.resolve(route.topic);
        for (const Route &other : routes_) {
            const char *ours = route.port.body, *theirs = other.port.body;
            bool is_of_other_body = ours && theirs && ours != std::string(theirs);
            if (other.topic == route.topic && (other.type != route.type || is_of_other_body)) {
                return stay("port '" + std::string(other.port.name) + "' has " + route.topic);
            }
        }
        array.is_spare = true;
        keep(std::move(route), field);
    }

    void read_image_settings(Route &route) {
        route.scale = parameters_.number(route.prefix + "scale", 1e-9, 1e9).value_or(1);
        for (int axis = 0; axis < route.port.ndim; axis++) {
            spinal::AxisInfo labels = pipeline_.input_axis(route.index, axis).or_throw();
            static const std::set<std::string> BLUE = {"b", "B", "blue"};
            route.is_bgr |= labels.name_count >= 3 && BLUE.count(labels.names[0]);
        }
    }

    void keep(Route route, const Field &field) {
        node_.log(RCUTILS_LOG_SEVERITY_INFO, route.prefix + "topic: " + route.topic + " (" +
                                                 TYPE_NAMES[static_cast<int>(route.type)] + ", " + field.name +
                                                 ") for port '" + route.port.name + "'");
        routes_.push_back(std::move(route));
    }

    const Node &node_;
    const spinal::Pipeline &pipeline_;
    Parameters &parameters_;
    const bool is_input_;
    Routes &routes_;
};

}  // namespace

void plan_routes(const Node &node, const spinal::Pipeline &pipeline, Parameters &parameters, Side side, size_t loop,
                 Routes &routes) {
    Planner(node, pipeline, parameters, side, routes).plan(loop);
}

std::map<std::string, std::vector<Route *>> by_topic(Routes &routes, size_t loop) {
    std::map<std::string, std::vector<Route *>> topics;
    for (Route &route : routes) {
        if (route.loop == loop) topics[route.topic].push_back(&route);
    }
    return topics;
}

}  // namespace spinal_ros
