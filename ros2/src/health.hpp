// Says on /diagnostics how the loop is doing.
#pragma once

#include <diagnostic_msgs/msg/diagnostic_array.h>

#include <chrono>
#include <list>

#include "inputs.hpp"
#include "outputs.hpp"

namespace spinal_ros {

class Health {
public:
    Health(Node &node, const spinal::Loop &loop, const std::list<InputTopic> &topics, const std::vector<Route> &inputs,
           const std::vector<Route> &outputs);

    // Publishes if the state has changed, or a second has passed. `status` is that of the reader's last read.
    void update(spinal::Reader &reader, const spinal::Status &status, const Stamp &stamp);

private:
    using State = std::pair<uint8_t, std::string>;

    State judge(const spinal::Status &status, const spinal_fault &fault) const;
    std::string describe(const spinal_fault &fault) const;

    const Node &node_;
    const spinal::Loop &loop_;
    const std::list<InputTopic> &topics_;
    const std::vector<Route> &inputs_, &outputs_;
    Message<diagnostic_msgs__msg__DiagnosticArray> message_;
    std::function<void()> publish_;
    State last_state_;
    std::chrono::steady_clock::time_point last_time_;
};

}  // namespace spinal_ros
