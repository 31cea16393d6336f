// What the inputs' side and the outputs' side share.
#pragma once

#include <limits>
#include <spinal.hpp>

#include "settings.hpp"

namespace spinal_controller {

constexpr double UNKNOWN = std::numeric_limits<double>::quiet_NaN();

// One of ros2_control's interfaces, and where the controller keeps its value.
struct Interface {
    std::string name;
    double *value;
};

[[noreturn]] inline void refuse(const std::string &why) { throw std::invalid_argument(why); }

inline std::string quoted(const std::string &name) { return "'" + name + "'"; }

// QUANTITIES for a port that is not about joints.
inline Quantity quantity_of(const spinal_port_info &port) {
    switch (port.role) {
    case SPINAL_ROLE_JOINT_POSITION: return POSITION;
    case SPINAL_ROLE_JOINT_VELOCITY: return VELOCITY;
    case SPINAL_ROLE_JOINT_EFFORT: return EFFORT;
    case SPINAL_ROLE_KP: return KP;
    case SPINAL_ROLE_KD: return KD;
    default: return QUANTITIES;
    }
}

inline bool is_command(const spinal_port_info &port) { return port.flags & SPINAL_PORT_COMMAND; }

// For doubles in the order of `joints`. A port that names no joints takes them all, in that order.
inline spinal::Mapping map_joints(const spinal_port_info &port, bool has_names, const Settings &settings) {
    if (has_names) return {settings.joints, SPINAL_CONVERT};
    size_t count = port.element_count / (port.temporal_axis < 0 ? 1 : port.shape[port.temporal_axis]);
    if (count != settings.joints.size()) {
        refuse(quoted(port.name) + " has " + std::to_string(count) + " joints with no names; list as many in 'joints'");
    }
    return {{}, SPINAL_CONVERT};
}

}  // namespace spinal_controller
