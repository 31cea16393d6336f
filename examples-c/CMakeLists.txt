# Builds each example twice: NAME against the shared library, and NAME_static against the static one.
#
#     cargo build --release    # not in an install
#     cmake -S examples-c -B build && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(spinal_examples LANGUAGES C)

if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/../Cargo.toml")
  set(SPINAL_LIBRARY_DIR "${CMAKE_CURRENT_SOURCE_DIR}/../target/release" CACHE PATH "Where cargo put libspinal")
  if(NOT EXISTS "${SPINAL_LIBRARY_DIR}/libspinal.so")
    message(FATAL_ERROR "There is no libspinal.so in ${SPINAL_LIBRARY_DIR}. Run `cargo build --release` first.")
  endif()

  add_library(spinal::spinal SHARED IMPORTED)
  set_target_properties(spinal::spinal PROPERTIES IMPORTED_LOCATION "${SPINAL_LIBRARY_DIR}/libspinal.so" IMPORTED_NO_SONAME ON)
  add_library(spinal::static STATIC IMPORTED)
  set_target_properties(spinal::static PROPERTIES IMPORTED_LOCATION "${SPINAL_LIBRARY_DIR}/libspinal.a")
  target_link_libraries(spinal::static INTERFACE pthread dl m)
  target_link_options(spinal::static INTERFACE -Wl,--gc-sections)
  foreach(library spinal::spinal spinal::static)
    target_include_directories(${library} INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}/../include")
  endforeach()
else()
  # This is PREFIX/share/spinal/examples-c.
  find_package(spinal REQUIRED HINTS "${CMAKE_CURRENT_SOURCE_DIR}/../../..")
endif()

set(CMAKE_C_STANDARD 99)
add_compile_options(-Wall -Wextra -Werror)
foreach(example minimal controller policy_loop robot)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE spinal::spinal)
  add_executable(${example}_static ${example}.c)
  target_link_libraries(${example}_static PRIVATE spinal::static)
endforeach()

option(SPINAL_CUDA_EXAMPLE "Build cuda_ingest, which needs NVIDIA's cuda.h and no library" OFF)
if(SPINAL_CUDA_EXAMPLE)
  find_path(SPINAL_CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
  if(NOT SPINAL_CUDA_INCLUDE_DIR)
    message(FATAL_ERROR "There is no cuda.h. Set SPINAL_CUDA_INCLUDE_DIR to its folder.")
  endif()
  add_executable(cuda_ingest cuda_ingest.c)
  target_include_directories(cuda_ingest SYSTEM PRIVATE "${SPINAL_CUDA_INCLUDE_DIR}")
  target_link_libraries(cuda_ingest PRIVATE spinal::spinal ${CMAKE_DL_LIBS} m)
endif()
