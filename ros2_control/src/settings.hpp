// The controller's parameters. docs/ros2-control.md explains them.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace spinal_controller {

// What a joint can be told. The first three can be measured too.
enum Quantity { POSITION, VELOCITY, EFFORT, KP, KD, QUANTITIES };
inline const std::array<std::string, QUANTITIES> QUANTITY_NAMES = {"position", "velocity", "effort", "kp", "kd"};

// Times are in seconds.
struct Settings {
    std::string pipeline, guards, record;
    bool recipe = false;
    std::vector<std::string> joints;
    std::vector<std::string> command_interfaces = {"effort"};
    std::array<std::string, QUANTITIES> interface_names = QUANTITY_NAMES;
    std::vector<double> max_effort;
    std::string imu;
    std::map<std::string, std::string> body_imus;
    double rate = 0, latency = 0, max_age = 0, command_timeout = 0.5, blend = 0.2;
    double black_box = 0, max_file_mib = 0, max_total_mib = 0;
    int64_t priority = 0;
    std::vector<int64_t> cpus;
    bool use_sim_time = false;
};

}  // namespace spinal_controller
