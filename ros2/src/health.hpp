// Says on /diagnostics how the loop is doing.
#pragma once

#include <diagnostic_msgs/msg/diagnostic_array.h>

#include <chrono>
#include <tuple>

#include "inputs.hpp"
#include "outputs.hpp"

namespace spinal_ros {

class Health {
public:
    // The main loop is the first stage.
    Health(Node &node, std::list<Stage> &stages, const Routes &outputs);

    // Publishes if the state has changed, or a second has passed. `status` is that of the main reader's last read.
    void update(const spinal::Status &status, const Stamp &stamp);

private:
    using Verdict = std::pair<uint8_t, std::string>;

    Verdict judge(const spinal::Status &status, const std::string &troubles);
    std::string describe(const Stage &stage, const spinal_fault &fault) const;
    std::string list_troubles() const;

    std::list<Stage> &stages_;
    const Routes &outputs_;
    const spinal::PipelineInfo info_;
    Message<diagnostic_msgs__msg__DiagnosticArray> message_;
    std::function<void()> publish_;
    // The verdict, the mode and the troubles.
    std::tuple<Verdict, int64_t, std::string> last_state_;
    std::chrono::steady_clock::time_point last_time_;
};

}  // namespace spinal_ros
