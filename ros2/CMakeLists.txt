cmake_minimum_required(VERSION 3.22)
project(spinal_ros LANGUAGES CXX)

find_package(ament_cmake REQUIRED)
find_package(spinal REQUIRED)
find_package(Threads REQUIRED)

add_executable(spinal_node src/guards.cpp src/health.cpp src/images.cpp src/inputs.cpp src/main.cpp src/outputs.cpp
    src/parameters.cpp src/ros.cpp src/routes.cpp)
target_compile_features(spinal_node PRIVATE cxx_std_17)
target_compile_options(spinal_node PRIVATE -Wall -Wextra)
# With the archive, the node runs wherever its workspace is sourced.
target_link_libraries(spinal_node PRIVATE spinal::static Threads::Threads)

# ROS is found by its files. Its CMake packages are broken in some distributions, such as the wheels that test this.
set(message_packages diagnostic_msgs geometry_msgs rosgraph_msgs sensor_msgs std_msgs)
set(libraries rcl rcl_yaml_param_parser rcutils rmw rosidl_runtime_c)
string(REPLACE ":" ";" ament_prefixes "$ENV{AMENT_PREFIX_PATH}")
list(APPEND CMAKE_PREFIX_PATH ${ament_prefixes})
foreach(package ${libraries} ${message_packages} builtin_interfaces rosidl_dynamic_typesupport
        rosidl_typesupport_interface service_msgs type_description_interfaces)
    find_path(${package}_HEADERS ${package}/${package} REQUIRED)
    target_include_directories(spinal_node SYSTEM PRIVATE "${${package}_HEADERS}/${package}")
endforeach()
foreach(package ${message_packages})
    list(APPEND libraries ${package}__rosidl_generator_c ${package}__rosidl_typesupport_c)
endforeach()
foreach(library ${libraries})
    find_library(${library}_LIBRARY ${library} REQUIRED)
    target_link_libraries(spinal_node PRIVATE "${${library}_LIBRARY}")
endforeach()

install(TARGETS spinal_node DESTINATION lib/${PROJECT_NAME})
ament_package()
