// Carries a topic's messages into the loop.
#pragma once

#include <sensor_msgs/msg/joint_state.h>
#include <std_msgs/msg/float32_multi_array.h>

#include <mutex>
#include <string_view>

#include "routes.hpp"

namespace spinal_ros {

// The ports of one topic, which enter the loop together. It lasts as long as the node spins.
class InputTopic {
public:
    InputTopic(Node &node, spinal::Loop &loop, std::vector<Route *> routes);

    const std::string &topic() const { return routes_.front()->topic; }
    // Why the loop is not getting this topic's data, or "". Any thread may ask.
    std::string trouble() const;

private:
    // One element of a port, and when it last came.
    struct Joint {
        double *value;
        size_t column;
        std::optional<int64_t> arrival;
    };

    void take(const sensor_msgs__msg__JointState &message);
    void take(const std_msgs__msg__Float32MultiArray &message);
    void take_components(const void *message);
    void commit(int64_t time_ns);
    void set_trouble(const std::string &trouble);

    const Node &node_;
    spinal::Loop &loop_;
    std::vector<Route *> routes_;
    spinal::Writer writer_;
    std::multimap<std::string_view, Joint> joints_;

    mutable std::mutex mutex_;
    std::string trouble_ = "no message yet";
};

}  // namespace spinal_ros
