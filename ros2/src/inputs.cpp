#include "inputs.hpp"

#include <geometry_msgs/msg/twist.h>
#include <rcutils/logging.h>
#include <sensor_msgs/msg/imu.h>

#include <algorithm>
#include <cstring>

namespace spinal_ros {

namespace {

// By the message's convention, a covariance that starts with -1 marks a part that the sensor does not measure.
bool lacks(const sensor_msgs__msg__Imu &imu, size_t offset) {
    if (offset < offsetof(sensor_msgs__msg__Imu, angular_velocity)) return imu.orientation_covariance[0] == -1;
    if (offset < offsetof(sensor_msgs__msg__Imu, linear_acceleration)) return imu.angular_velocity_covariance[0] == -1;
    return imu.linear_acceleration_covariance[0] == -1;
}

}  // namespace

InputTopic::InputTopic(Node &node, spinal::Loop &loop, std::vector<Route *> routes)
    : node_(node), loop_(loop), routes_(std::move(routes)) {
    std::vector<size_t> inputs;
    for (const Route *route : routes_) inputs.push_back(route->index);
    writer_ = spinal::Writer::create(loop, inputs).or_throw();
    for (Route *route : routes_) writer_.bind(route->index, route->tensor(), {{}, SPINAL_CONVERT}).or_throw();

    // Best effort suits a publisher of either kind, and never holds back a new message for a lost one.
    const rmw_qos_profile_t &qos = rmw_qos_profile_sensor_data;
    auto take_whole = [this](const auto &message) { take(message); };
    switch (routes_.front()->type) {
    case Type::JointState:
        for (Route *route : routes_) {
            for (size_t i = 0; i < route->names.size(); i++) {
                joints_.emplace(route->names[i], Joint{&route->values[i], route->column, std::nullopt});
            }
        }
        node.subscribe(topic(), qos, SPINAL_ROS_MESSAGE(sensor_msgs, JointState), take_whole);
        break;
    case Type::Imu:
        node.subscribe(topic(), qos, SPINAL_ROS_MESSAGE(sensor_msgs, Imu), [this](const auto &imu) {
            for (const Route *route : routes_) {
                if (!lacks(imu, route->offsets.front())) continue;
                return set_trouble("the sensor does not measure port '" + std::string(route->port.name) + "'");
            }
            take_components(&imu);
        });
        break;
    case Type::Twist:
        node.subscribe(topic(), qos, SPINAL_ROS_MESSAGE(geometry_msgs, Twist),
                       [this](const auto &twist) { take_components(&twist); });
        break;
    case Type::Array:
        node.subscribe(topic(), qos, SPINAL_ROS_MESSAGE(std_msgs, Float32MultiArray), take_whole);
        break;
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
            if (columns[joint.column]->size != message.name.size) continue;
            *joint.value = columns[joint.column]->data[i];
            joint.arrival = now;
        }
    }

    static const char *const COLUMNS[] = {" position", " velocity", " effort"};
    int64_t oldest = now;
    std::vector<std::string> missing;
    for (const auto &[name, joint] : joints_) {
        if (!joint.arrival) missing.push_back(std::string(name) + COLUMNS[joint.column]);
        oldest = std::min(oldest, joint.arrival.value_or(now));
    }
    if (!missing.empty()) return set_trouble("no message has had " + join(missing));
    commit(oldest);
}

void InputTopic::take(const std_msgs__msg__Float32MultiArray &message) {
    size_t start = std::min<size_t>(message.layout.data_offset, message.data.size), count = message.data.size - start;
    for (Route *route : routes_) {
        if (count != route->values.size()) {
            return set_trouble("a message must have " + std::to_string(route->values.size()) + " values");
        }
        std::copy_n(message.data.data + start, count, route->values.begin());
    }
    commit(SPINAL_NOW);
}

void InputTopic::take_components(const void *message) {
    for (Route *route : routes_) {
        for (size_t i = 0; i < route->offsets.size(); i++) {
            std::memcpy(&route->values[i], static_cast<const char *>(message) + route->offsets[i], sizeof(double));
        }
    }
    commit(SPINAL_NOW);
}

void InputTopic::commit(int64_t time_ns) {
    writer_.commit(time_ns).or_throw();
    set_trouble("");
}

void InputTopic::set_trouble(const std::string &trouble) {
    // Only this thread writes it.
    if (trouble == trouble_) return;
    if (!trouble.empty()) node_.log(RCUTILS_LOG_SEVERITY_WARN, topic() + ": " + trouble);
    std::lock_guard lock(mutex_);
    trouble_ = trouble;
}

std::string InputTopic::trouble() const {
    std::lock_guard lock(mutex_);
    return trouble_;
}

}  // namespace spinal_ros
