// All that the plugin does, with no ROS in it.
#pragma once

#include <atomic>
#include <mutex>

#include "drives.hpp"

namespace spinal_controller {

struct Health {
    // As in diagnostic_msgs.
    enum Level : uint8_t { OK, WARN, ERROR } level;
    std::string message;
    // Empty unless the pipeline is a robot.
    std::string mode;
};

class Controller {
public:
    // Starts the loop, which waits for the first update. A mistake throws.
    explicit Controller(Settings settings);

    // Fill the first before an update or an activation, and send the second after those and a deactivation.
    const std::vector<Interface> &states() const { return sensors_.interfaces(); }
    const std::vector<Interface> &commands() const { return drives_.interfaces(); }
    spinal::Loop &loop() { return loop_; }

    // For the manager's thread. All three are real-time, since it may switch controllers there.
    void activate() noexcept;
    // Without `is_fresh`, some of the state could not be read, and the loop gets none of it.
    void update(bool is_fresh = true) noexcept;
    void deactivate() noexcept;

    // For one other thread at a time. A refusal throws.
    void command(const Twist &twist);
    void request_mode(const std::string &mode);
    // "trip" or "clear".
    void request(const std::string &word);
    // Also delivers the loop's log lines.
    Health health();

private:
    struct Command {
        Twist twist{};
        int64_t time_ns = 0;
    };

    void trip(const char *reason) noexcept;
    void require_active(const std::string &request) const;

    Settings settings_;
    spinal::Pipeline pipeline_;
    spinal::Loop loop_;
    Sensors sensors_;
    Drives drives_;

    // The manager's thread has these to itself.
    bool was_active_ = false;
    Command command_;
    int64_t activation_ns_ = 0, not_stale_ns_ = 0;

    // The other thread has these.
    spinal::Reader observer_;
    std::optional<spinal_ticket> clearing_;

    // An update only tries the lock.
    std::mutex mutex_;
    Command received_;
    std::atomic<bool> is_active_ = false;
    std::atomic<const char *> trip_reason_ = nullptr, non_finite_state_ = nullptr;
};

}  // namespace spinal_controller
