#include "outputs.hpp"

#include <rosidl_runtime_c/primitives_sequence_functions.h>
#include <sensor_msgs/msg/joint_state.h>
#include <std_msgs/msg/float32_multi_array.h>
#include <std_msgs/msg/multi_array_dimension.h>

#include <algorithm>
#include <cmath>

namespace spinal_ros {

namespace {

std::function<void(const Stamp &)> advertise_joints(Node &node, const std::vector<Route *> &routes) {
    std::map<std::string, size_t> rows;
    for (const Route *route : routes) {
        for (const std::string &name : route->names) rows.emplace(name, rows.size());
    }
    auto message = SPINAL_ROS_MESSAGE(sensor_msgs, JointState);
    fill(message->name, rosidl_runtime_c__String__Sequence__init, rows.size());
    for (const auto &[name, row] : rows) assign(message->name.data[row], name);

    rosidl_runtime_c__double__Sequence *columns[] = {&message->position, &message->velocity, &message->effort};
    std::vector<std::pair<const double *, double *>> copies;
    for (const Route *route : routes) {
        auto &column = *columns[route->column];
        if (column.size == 0) {
            fill(column, rosidl_runtime_c__double__Sequence__init, rows.size());
            // As in ros2_control, NaN stands for no command.
            std::fill_n(column.data, column.size, NAN);
        }
        for (size_t i = 0; i < route->names.size(); i++) {
            copies.emplace_back(&route->values[i], &column.data[rows[route->names[i]]]);
        }
    }
    return [message, copies, publish = node.advertise(routes.front()->topic, message)](const Stamp &stamp) {
        message->header.stamp = stamp;
        for (auto [source, target] : copies) *target = *source;
        publish();
    };
}

std::function<void(const Stamp &)> advertise_array(Node &node, const Route &route) {
    auto message = SPINAL_ROS_MESSAGE(std_msgs, Float32MultiArray);
    fill(message->data, rosidl_runtime_c__float__Sequence__init, route.values.size());
    fill(message->layout.dim, std_msgs__msg__MultiArrayDimension__Sequence__init, route.port.ndim);
    uint32_t stride = 1;
    for (int axis = route.port.ndim - 1; axis >= 0; axis--) {
        auto &dimension = message->layout.dim.data[axis];
        dimension.size = static_cast<uint32_t>(route.port.shape[axis]);
        dimension.stride = stride *= dimension.size;
        if (axis == route.port.temporal_axis) assign(dimension.label, "time");
    }
    return [message, &route, publish = node.advertise(route.topic, message)](const Stamp &) {
        std::copy(route.values.begin(), route.values.end(), message->data.data);
        publish();
    };
}

}  // namespace

std::function<void(const Stamp &)> advertise_outputs(Node &node, const std::vector<Route *> &routes) {
    return routes.front()->type == Type::Array ? advertise_array(node, *routes.front())
                                               : advertise_joints(node, routes);
}

}  // namespace spinal_ros
