<?xml version="1.0"?>
<package format="3">
  <name>spinal_ros</name>
  <version>0.1.0</version>
  <description>Runs a LEAPP pipeline or a robot between ROS 2 topics, in a fixed-latency loop.</description>
  <!-- The format demands an address, and the project has none. -->
  <maintainer email="spinal@example.invalid">The Spinal project</maintainer>
  <license>Apache-2.0</license>

  <buildtool_depend>ament_cmake</buildtool_depend>

  <depend>diagnostic_msgs</depend>
  <depend>geometry_msgs</depend>
  <depend>rcl</depend>
  <depend>rcl_yaml_param_parser</depend>
  <depend>rcutils</depend>
  <depend>rmw</depend>
  <depend>rosgraph_msgs</depend>
  <depend>rosidl_runtime_c</depend>
  <depend>sensor_msgs</depend>
  <depend>std_msgs</depend>

  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
