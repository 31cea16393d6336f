#include "inputs.hpp"

#include <geometry_msgs/msg/twist.h>
#include <rcutils/logging.h>

#include <algorithm>
#include <cstring>

#include "images.hpp"

namespace spinal_ros {

namespace {

// By the message's convention, a covariance that starts with -1 marks a part that the sensor does not measure.
bool lacks(const sensor_msgs__msg__Imu &imu, size_t offset) {
    if (offset < offsetof(sensor_msgs__msg__Imu, angular_velocity)) return imu.orientation_covariance[0] == -1;
    if (offset < offsetof(sensor_msgs__msg__Imu, linear_acceleration)) return imu.angular_velocity_covariance[0] == -1;
    return imu.linear_acceleration_covariance[0] == -1;
}

void copy_components(const void *message, Route &route) {
    for (size_t i = 0; i < route.offsets.size(); i++) {
        std::memcpy(&route.values[i], static_cast<const char *>(message) + route.offsets[i], sizeof(double));
    }
}

template <class Predicate>
std::vector<Route *> without(std::vector<Route *> routes, Predicate is_dropped) {
    routes.erase(std::remove_if(routes.begin(), routes.end(), is_dropped), routes.end());
    return routes;
}

}  // namespace

InputTopic::InputTopic(Node &node, spinal::Loop &loop, std::vector<Route *> routes, std::list<InputTopic> &all)
    : node_(node), loop_(loop), all_(all), topic_(routes.front()->topic), routes_(std::move(routes)) {
    if (auto own = without(routes_, [](const Route *route) { return route->is_spare; }); !own.empty()) {
        bind(own).or_throw();
        trouble_ = "no message yet";
    }

    // Best effort suits a publisher of either kind, and never holds back a new message for a lost one.
    rmw_qos_profile_t qos = rmw_qos_profile_sensor_data;
    auto take_whole = [this](const auto &message) { take(message); };
    switch (routes_.front()->type) {
    case Type::JointState:
        for (Route *route : routes_) {
            for (size_t i = 0; i < route->names.size(); i++) joints_.emplace(route->names[i], Joint{route, i, {}});
        }
        node.subscribe(topic_, qos, SPINAL_ROS_MESSAGE(sensor_msgs, JointState), take_whole);
        break;
    case Type::Imu: node.subscribe(topic_, qos, SPINAL_ROS_MESSAGE(sensor_msgs, Imu), take_whole); break;
    case Type::Twist:
        node.subscribe(topic_, qos, SPINAL_ROS_MESSAGE(geometry_msgs, Twist), [this](const auto &twist) {
            for (Route *route : routes_) copy_components(&twist, *route);
            commit(routes_);
        });
        break;
    case Type::Image:
        // Converting old images would only keep the other topics waiting.
        qos.depth = 1;
        node.subscribe(topic_, qos, SPINAL_ROS_MESSAGE(sensor_msgs, Image), take_whole);
        break;
    case Type::Array: node.subscribe(topic_, qos, SPINAL_ROS_MESSAGE(std_msgs, Float32MultiArray), take_whole); break;
    }
}

// Several drivers may each publish some of the joints. The set is then as old as its oldest.
void InputTopic::take(const sensor_msgs__msg__JointState &message) {
    const rosidl_runtime_c__double__Sequence *columns[] = {&message.position, &message.velocity, &message.effort};
    const int64_t now = loop_.now().or_throw();
    for (size_t i = 0; i < message.name.size; i++) {
        auto [first, last] = joints_.equal_range({message.name.data[i].data, message.name.data[i].size});
        for (; first != last; ++first) {
            Joint &joint = first->second;
            const auto &column = *columns[joint.route->column];
            if (column.size != message.name.size) continue;
            joint.route->values[joint.element] = column.data[i];
            joint.arrival = now;
        }
    }

    static const char *const COLUMNS[] = {" position", " velocity", " effort"};
    std::vector<std::string> missing;
    std::set<const Route *> incomplete;
    for (const auto &[name, joint] : joints_) {
        if (joint.arrival) continue;
        missing.push_back(std::string(name) + COLUMNS[joint.route->column]);
        incomplete.insert(joint.route);
    }
    int64_t oldest = now;
    for (const auto &[name, joint] : joints_) {
        if (!incomplete.count(joint.route)) oldest = std::min(oldest, *joint.arrival);
    }
    commit(without(routes_, [&](const Route *route) { return incomplete.count(route); }), oldest,
           missing.empty() ? "" : "no message has had " + join(missing));
}

void InputTopic::take(const sensor_msgs__msg__Imu &message) {
    std::vector<Route *> ready;
    std::string trouble;
    for (Route *route : routes_) {
        if (lacks(message, route->offsets.front())) {
            trouble = "the sensor does not measure port '" + std::string(route->port.name) + "'";
            if (joined_.count(route)) return set_trouble(trouble);
        } else {
            copy_components(&message, *route);
            ready.push_back(route);
        }
    }
    commit(ready, SPINAL_NOW, trouble);
}

void InputTopic::take(const sensor_msgs__msg__Image &message) {
    for (Route *route : routes_) {
        if (std::string trouble = read_image(message, *route); !trouble.empty()) return set_trouble(trouble);
    }
    commit(routes_);
}

void InputTopic::take(const std_msgs__msg__Float32MultiArray &message) {
    size_t start = std::min<size_t>(message.layout.data_offset, message.data.size), count = message.data.size - start;
    for (Route *route : routes_) {
        if (count != route->values.size()) {
            return set_trouble("a message must have " + std::to_string(route->values.size()) + " values");
        }
        std::copy_n(message.data.data + start, count, route->values.begin());
    }
    // An array takes its port for good, so that the policy never sees two sources by turns.
    for (Route *route : routes_) {
        if (!route->is_spare) continue;
        for (InputTopic &other : all_) {
            if (other.carries(route->index)) other.give_up(route->index);
        }
        node_.log(RCUTILS_LOG_SEVERITY_INFO, "port '" + std::string(route->port.name) + "' now takes only " + topic_);
        std::lock_guard lock(mutex_);
        route->is_spare = false;
    }
    commit(routes_);
}

void InputTopic::give_up(size_t input) {
    writer_ = {};
    bound_.clear();
    std::lock_guard lock(mutex_);
    routes_ = without(routes_, [&](const Route *route) { return route->index == input; });
    if (routes_.empty()) trouble_.clear();
}

spinal::Status InputTopic::bind(const std::vector<Route *> &routes) {
    // An input has one writer at a time.
    writer_ = {};
    bound_.clear();
    std::vector<size_t> inputs;
    for (const Route *route : routes) inputs.push_back(route->index);
    spinal::Result<spinal::Writer> writer = spinal::Writer::create(loop_, inputs);
    if (!writer) return writer;
    writer_ = std::move(*writer);
    for (Route *route : routes) writer_.bind(route->index, route->tensor(), {{}, SPINAL_CONVERT}).or_throw();
    bound_ = routes;
    return {};
}

void InputTopic::commit(const std::vector<Route *> &ready, int64_t time_ns, const std::string &trouble) {
    if (!ready.empty()) {
        // A loop that is too busy for a new writer is asked again at the next message.
        if (spinal::Status status = ready == bound_ ? spinal::Status() : bind(ready); !status) {
            return set_trouble(status.message());
        }
        writer_.commit(time_ns).or_throw();
        joined_.insert(ready.begin(), ready.end());
    }
    set_trouble(trouble);
}

void InputTopic::set_trouble(const std::string &trouble) {
    if (trouble == trouble_) return;
    if (!trouble.empty()) node_.log(RCUTILS_LOG_SEVERITY_WARN, topic_ + ": " + trouble);
    std::lock_guard lock(mutex_);
    trouble_ = trouble;
}

bool InputTopic::carries(size_t input) const {
    std::lock_guard lock(mutex_);
    auto is_it = [&](const Route *route) { return route->index == input && !route->is_spare; };
    return std::any_of(routes_.begin(), routes_.end(), is_it);
}

std::string InputTopic::trouble() const {
    std::lock_guard lock(mutex_);
    return trouble_;
}

}  // namespace spinal_ros
