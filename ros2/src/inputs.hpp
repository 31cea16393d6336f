// Carries a topic's messages into a loop.
#pragma once

#include <sensor_msgs/msg/image.h>
#include <sensor_msgs/msg/imu.h>
#include <sensor_msgs/msg/joint_state.h>
#include <std_msgs/msg/float32_multi_array.h>

#include <list>
#include <mutex>
#include <string_view>

#include "routes.hpp"

namespace spinal_ros {

// The ports of one topic, which enter the loop together. A port joins them when the topic first has its data, so that
// a mode that does not need it can run. It lasts as long as the node spins.
class InputTopic {
public:
    // `all` are the loop's topics.
    InputTopic(Node &node, spinal::Loop &loop, std::vector<Route *> routes, std::list<InputTopic> &all);

    // Any thread may ask these three.
    const std::string &topic() const { return topic_; }
    bool carries(size_t input) const;
    // Why the loop is not getting all of this topic's data, or "".
    std::string trouble() const;

private:
    // One element of a port, and when it last came.
    struct Joint {
        Route *route;
        size_t element;
        std::optional<int64_t> arrival;
    };

    void take(const sensor_msgs__msg__JointState &message);
    void take(const sensor_msgs__msg__Imu &message);
    void take(const sensor_msgs__msg__Image &message);
    void take(const std_msgs__msg__Float32MultiArray &message);
    void give_up(size_t input);
    spinal::Status bind(const std::vector<Route *> &routes);
    void commit(const std::vector<Route *> &ready, int64_t time_ns = SPINAL_NOW, const std::string &trouble = "");
    void set_trouble(const std::string &trouble);

    const Node &node_;
    spinal::Loop &loop_;
    std::list<InputTopic> &all_;
    const std::string topic_;
    spinal::Writer writer_;
    // The writer's routes, and all that have ever been committed.
    std::vector<Route *> bound_;
    std::set<const Route *> joined_;
    std::multimap<std::string_view, Joint> joints_;

    // Only the receiving thread changes what this guards, so it reads without.
    mutable std::mutex mutex_;
    std::vector<Route *> routes_;
    std::string trouble_;
};

// The main loop or a feed, with the topics of its inputs.
struct Stage {
    explicit Stage(spinal::Pipeline own) : pipeline(std::move(own)) {}

    spinal::Pipeline pipeline;
    spinal::Loop loop;
    spinal::Reader reader;
    std::list<InputTopic> topics;
};

}  // namespace spinal_ros
