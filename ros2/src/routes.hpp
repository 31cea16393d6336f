// Decides which topic, and which part of its message, each port belongs to.
#pragma once

#include <map>
#include <spinal.hpp>
#include <string>
#include <vector>

#include "parameters.hpp"

namespace spinal_ros {

enum class Type { JointState, Imu, Twist, Array };

struct Route {
    size_t index;
    spinal::PortInfo port;
    // What its parameters start with, such as "inputs.joint_pos.".
    std::string prefix;
    // The topic's full name.
    std::string topic;
    Type type;
    // For each element: in a JointState its joint, and otherwise its name, if it has one.
    std::vector<std::string> names;
    // In a JointState, which array: 0 for position, 1 for velocity and 2 for effort.
    size_t column = 0;
    // In an Imu or a Twist, each element's offset in the message.
    std::vector<size_t> offsets = {};
    // The port's elements, in its own order.
    std::vector<double> values = {};

    DLTensor tensor() { return spinal_tensor(values.data(), SPINAL_FLOAT64, port.ndim, port.shape); }
};

enum class Side { Inputs, Outputs };

// The routes of one side's ports, by their index. It logs each.
std::vector<Route> plan_routes(const Node &node, const spinal::Pipeline &pipeline, Parameters &parameters, Side side);

// The routes of each topic. They all have the same type.
std::map<std::string, std::vector<Route *>> by_topic(std::vector<Route> &routes);

}  // namespace spinal_ros
