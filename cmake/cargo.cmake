# The target `spinal_cargo`, which builds `cargo_archive` and `cargo_command`.

find_program(SPINAL_CARGO cargo HINTS ENV CARGO_HOME PATHS "$ENV{HOME}/.cargo" PATH_SUFFIXES bin
             NO_CMAKE_FIND_ROOT_PATH DOC "The Cargo that builds Spinal")
if(NOT SPINAL_CARGO)
    message(FATAL_ERROR "Spinal needs Cargo. Install Rust 1.94 or later, or set SPINAL_CARGO to its path.")
endif()

# An unoptimised runtime would miss its deadlines, so CMAKE_BUILD_TYPE does not choose the profile.
set(SPINAL_CARGO_PROFILE release CACHE STRING "The Cargo profile: release or dev")
set(SPINAL_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where Cargo builds")
set(default_target "")
if(CMAKE_CROSSCOMPILING)
    set(default_target "${CMAKE_SYSTEM_PROCESSOR}-unknown-linux-gnu")
endif()
set(SPINAL_RUST_TARGET "${default_target}" CACHE STRING "Rust's name for the target; empty for this machine")

set(cargo_options --locked --profile ${SPINAL_CARGO_PROFILE} --target-dir "${SPINAL_CARGO_TARGET_DIR}")
# Make does not share its job server with custom commands, and Cargo would warn of that.
set(cargo_environment --unset=MAKEFLAGS)
set(cargo_output "${SPINAL_CARGO_TARGET_DIR}")
if(SPINAL_RUST_TARGET)
    string(MAKE_C_IDENTIFIER "CARGO_TARGET_${SPINAL_RUST_TARGET}_LINKER" linker_variable)
    string(TOUPPER ${linker_variable} linker_variable)
    # The compressor of recordings is written in C.
    list(APPEND cargo_environment "${linker_variable}=${CMAKE_C_COMPILER}" "TARGET_CC=${CMAKE_C_COMPILER}"
         "TARGET_AR=${CMAKE_AR}")
    list(APPEND cargo_options --target ${SPINAL_RUST_TARGET})
    string(APPEND cargo_output "/${SPINAL_RUST_TARGET}")
endif()
string(REGEX REPLACE "^dev$" debug profile_folder ${SPINAL_CARGO_PROFILE})
set(cargo_archive "${cargo_output}/${profile_folder}/libspinal.a")
set(cargo_command "${cargo_output}/${profile_folder}/spinal")

add_custom_target(spinal_cargo
    COMMAND "${CMAKE_COMMAND}" -E env ${cargo_environment} "${SPINAL_CARGO}" build ${cargo_options}
    BYPRODUCTS "${cargo_archive}" "${cargo_command}"
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    COMMENT "Building Spinal with Cargo"
    USES_TERMINAL VERBATIM)
