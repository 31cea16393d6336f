// A loop's guards: what the parameters say, over what the pipeline's file says, over the node's defaults.
#pragma once

#include "routes.hpp"

namespace spinal_ros {

void guard_inputs(spinal::Guards &guards, Parameters &parameters, const Routes &inputs, size_t loop, int64_t period_ns);

// An output that gets safe values is given the flag SPINAL_PORT_HAS_SAFE_VALUES.
void guard_outputs(const Node &node, spinal::Guards &guards, Parameters &parameters, Routes &outputs, bool has_file);

}  // namespace spinal_ros
