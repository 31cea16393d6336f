cmake_minimum_required(VERSION 3.22)
project(spinal_controller LANGUAGES C CXX)

foreach(package ament_cmake_core controller_interface diagnostic_msgs geometry_msgs pluginlib std_msgs spinal)
    find_package(${package} REQUIRED)
endforeach()

add_library(spinal_controller SHARED src/controller.cpp src/drives.cpp src/plugin.cpp src/sensors.cpp src/setup.cpp)
target_compile_features(spinal_controller PRIVATE cxx_std_17)
target_compile_options(spinal_controller PRIVATE -Wall -Wextra)
# With the archive, the plugin loads wherever its workspace is sourced.
target_link_libraries(spinal_controller PRIVATE
    spinal::static controller_interface::controller_interface pluginlib::pluginlib
    ${diagnostic_msgs_TARGETS} ${geometry_msgs_TARGETS} ${std_msgs_TARGETS})

pluginlib_export_plugin_description_file(controller_interface plugin.xml)
install(TARGETS spinal_controller LIBRARY DESTINATION lib)
ament_package()
