<?xml version="1.0"?>
<package format="3">
  <name>spinal_controller</name>
  <version>0.1.0</version>
  <description>A ros2_control controller that runs a robot's file, or one pipeline, in Spinal's loop.</description>
  <!-- The format demands an address, and the project has none. -->
  <maintainer email="spinal@example.invalid">The Spinal project</maintainer>
  <license>Apache-2.0</license>

  <buildtool_depend>ament_cmake_core</buildtool_depend>

  <depend>controller_interface</depend>
  <depend>diagnostic_msgs</depend>
  <depend>geometry_msgs</depend>
  <depend>pluginlib</depend>
  <depend>std_msgs</depend>

  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
