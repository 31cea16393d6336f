// Carries the loop's outputs to a topic.
#pragma once

#include <builtin_interfaces/msg/time.h>

#include "routes.hpp"

namespace spinal_ros {

using Stamp = builtin_interfaces__msg__Time;

// Returns a function that publishes the values that one topic's routes then hold.
std::function<void(const Stamp &)> advertise_outputs(Node &node, const std::vector<Route *> &routes);

}  // namespace spinal_ros
