# Builds Spinal with Cargo, and packages it for C and C++. docs/install.md describes the options.
cmake_minimum_required(VERSION 3.22)

file(STRINGS Cargo.toml version_line REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(spinal VERSION ${version} LANGUAGES C
        DESCRIPTION "Runs LEAPP robot pipelines in a fixed-latency control loop")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS Cargo.toml)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
    message(FATAL_ERROR "Spinal runs on Linux, not on ${CMAKE_SYSTEM_NAME}.")
endif()

include(GNUInstallDirs)
include(cmake/cargo.cmake)

# Both libraries are made of the same prelinked object, which hides every Rust symbol.
set(shared_object "${PROJECT_BINARY_DIR}/spinal_shared.o")
set(static_object "${PROJECT_BINARY_DIR}/spinal_static.o")
add_custom_command(
    OUTPUT "${shared_object}" "${static_object}"
    COMMAND "${CMAKE_COMMAND}" "-DNM=${CMAKE_NM}" "-DLINKER=${CMAKE_LINKER}" "-DOBJCOPY=${CMAKE_OBJCOPY}"
            "-DPROFILE=${SPINAL_CARGO_PROFILE}" "-DARCHIVE=${cargo_archive}"
            "-DSHARED_OBJECT=${shared_object}" "-DSTATIC_OBJECT=${static_object}"
            -P "${PROJECT_SOURCE_DIR}/cmake/prelink.cmake"
    DEPENDS "${cargo_archive}" cmake/prelink.cmake
    COMMENT "Prelinking Spinal"
    VERBATIM)
add_custom_target(spinal_prelink DEPENDS "${shared_object}" "${static_object}")
add_dependencies(spinal_prelink spinal_cargo)

set(system_libraries pthread dl m rt util)

add_library(spinal SHARED "${shared_object}")
add_library(spinal::spinal ALIAS spinal)
set_target_properties(spinal PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
# With `now`, no tick ever waits for the dynamic linker.
target_link_options(spinal PRIVATE "LINKER:--as-needed,--gc-sections,--no-undefined,-z,relro,-z,now,-z,noexecstack")

add_library(spinal_static STATIC "${static_object}")
add_library(spinal::static ALIAS spinal_static)
set_target_properties(spinal_static PROPERTIES OUTPUT_NAME spinal EXPORT_NAME static)

foreach(library spinal spinal_static)
    add_dependencies(${library} spinal_prelink)
    set_target_properties(${library} PROPERTIES LINKER_LANGUAGE C)
    target_link_libraries(${library} PRIVATE ${system_libraries})
    target_include_directories(${library} INTERFACE
        "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
endforeach()

option(SPINAL_INSTALL "Add Spinal's files to the install target" ON)
if(SPINAL_INSTALL)
    include(cmake/install.cmake)
endif()
