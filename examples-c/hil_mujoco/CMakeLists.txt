# A hardware-in-the-loop rig. docs/rig.md says how to build and run it.
cmake_minimum_required(VERSION 3.22)
project(hil_mujoco LANGUAGES C)

if(NOT TARGET spinal::spinal)
    find_package(spinal REQUIRED)
endif()

# MuJoCo's Python package holds the C library and its headers.
if(NOT MUJOCO_DIR)
    find_package(Python3 COMPONENTS Interpreter QUIET)
    execute_process(
        COMMAND "${Python3_EXECUTABLE}" -c
                "import importlib.util as u; print(u.find_spec('mujoco').submodule_search_locations[0], end='')"
        OUTPUT_VARIABLE MUJOCO_DIR ERROR_QUIET)
endif()
file(GLOB mujoco_library "${MUJOCO_DIR}/libmujoco.so.*" "${MUJOCO_DIR}/lib/libmujoco.so.*")
if(NOT MUJOCO_DIR OR NOT mujoco_library)
    message(FATAL_ERROR "The rig needs MuJoCo: run `pip install mujoco==4.2.0`, or set MUJOCO_DIR to a release.")
endif()

add_executable(hil_mujoco controller.c main.c options.c robot.c switches.c)
target_compile_features(hil_mujoco PRIVATE c_std_11)
target_compile_options(hil_mujoco PRIVATE -Wall -Wextra)
target_compile_definitions(hil_mujoco PRIVATE _XOPEN_SOURCE=700 "RIG_FOLDER=\"${CMAKE_CURRENT_SOURCE_DIR}\"")
target_include_directories(hil_mujoco SYSTEM PRIVATE "${MUJOCO_DIR}/include")
target_link_libraries(hil_mujoco PRIVATE spinal::spinal ${mujoco_library} m)
