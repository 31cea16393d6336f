// Makes a pipeline and its loop from the settings.
#pragma once

#include "ports.hpp"

namespace spinal_controller {

// Also checks the settings' numbers, and fills in those that default to something of the pipeline's.
spinal::Pipeline load(Settings &settings);

// It has the file's guards and the controller's own, and has not started.
spinal::Loop create_loop(const spinal::Pipeline &pipeline, const Settings &settings);
void start_recording(spinal::Loop &loop, const Settings &settings);

int64_t nanoseconds(double seconds);

}  // namespace spinal_controller
