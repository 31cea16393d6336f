// Decides which topic, and which part of its message, each port belongs to.
#pragma once

#include <deque>
#include <map>
#include <spinal.hpp>
#include <string>
#include <vector>

#include "parameters.hpp"

namespace spinal_ros {

enum class Type { JointState, Imu, Twist, Image, Array };

struct Route {
    // Whose port it is: 0 for the main loop, and then each feed.
    size_t loop;
    size_t index;
    spinal::PortInfo port;
    // The port's part of its parameters' and topics' names.
    std::string token;
    // What its parameters start with, such as "inputs.joint_pos.".
    std::string prefix;
    // The topic's full name.
    std::string topic = {};
    Type type = Type::Array;
    // Whether this is an array that the port takes in place of its usual message, once one comes.
    bool is_spare = false;
    // For each element: in a JointState its joint, and otherwise its name, if it has one.
    std::vector<std::string> names = {};
    // In a JointState, which array: 0 for position, 1 for velocity and 2 for effort.
    size_t column = 0;
    // In an Imu or a Twist, each element's offset in the message.
    std::vector<size_t> offsets = {};
    // For an Image: a factor for its values, and whether the port's channels start with blue.
    double scale = 1;
    bool is_bgr = false;
    // The port's elements, in its own order.
    std::vector<double> values = {};

    DLTensor tensor() { return spinal_tensor(values.data(), SPINAL_FLOAT64, port.ndim, port.shape); }
};

// Adding a route moves no other.
using Routes = std::deque<Route>;

enum class Side { Inputs, Outputs };

// Adds the routes of one side of a loop to those of earlier loops, and logs each. A port that a feed gives has none.
void plan_routes(const Node &node, const spinal::Pipeline &pipeline, Parameters &parameters, Side side, size_t loop,
                 Routes &routes);

// A loop's routes, for each topic. Those of a topic all have the same type.
std::map<std::string, std::vector<Route *>> by_topic(Routes &routes, size_t loop);

}  // namespace spinal_ros
