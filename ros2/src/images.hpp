// Turns an Image into a port's elements.
#pragma once

#include <sensor_msgs/msg/image.h>

#include "routes.hpp"

namespace spinal_ros {

// Whether the port's shape is that of one image, with its channels first, last or left out.
bool holds_one_image(const spinal_port_info &port);

// Fills the route's values. Returns why it cannot, or "".
std::string read_image(const sensor_msgs__msg__Image &image, Route &route);

}  // namespace spinal_ros
