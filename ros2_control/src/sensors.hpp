// Hands state interfaces and the velocity command to a loop and its feeds.
#pragma once

#include "ports.hpp"

namespace spinal_controller {

// The linear part, and then the angular.
using Twist = std::array<double, 6>;

class Sensors {
public:
    // Refuses an input that nothing here can feed.
    Sensors(const spinal::Pipeline &pipeline, spinal::Loop &loop, const Settings &settings);
    Sensors(const Sensors &) = delete;

    const std::vector<Interface> &interfaces() const { return interfaces_; }
    const std::vector<double> &joints(Quantity quantity) const { return joints_[quantity]; }

    // Real-time.
    void commit(const Twist &command, int64_t command_time_ns) noexcept;

private:
    void connect(const spinal::Pipeline &pipeline, spinal::Loop &loop, const Settings &settings);
    void bind(spinal::Writer &writer, size_t input, const spinal_port_info &port, const Settings &settings);
    std::vector<double> &claim_joints(Quantity quantity, const Settings &settings);
    std::vector<double> &claim_imu(const spinal_port_info &port, const std::string &field, const Settings &settings);

    std::vector<Interface> interfaces_;
    std::array<std::vector<double>, KP> joints_;
    std::map<std::string, std::vector<double>> imus_;
    Twist twist_{};
    std::array<double, 3> planar_twist_{};
    // The second kind have commands whose age the guards limit, so they carry the time of the last message.
    std::vector<spinal::Writer> writers_, dated_writers_;
};

}  // namespace spinal_controller
