#include "guards.hpp"

#include <rcutils/logging.h>

#include <algorithm>

namespace spinal_ros {

void guard_inputs(spinal::Guards &guards, Parameters &parameters, const Routes &inputs, size_t loop,
                  int64_t period_ns) {
    const std::optional<int64_t> for_all = parameters.nanoseconds("max_age");
    for (const Route &route : inputs) {
        if (route.loop != loop || route.is_spare) continue;
        std::optional<int64_t> age = parameters.nanoseconds(route.prefix + "max_age");
        // A feed's inputs are judged by the age of its result, and only in a mode that needs it.
        if (!age && loop == 0) age = for_all;
        if (!age && loop == 0 && !(route.port.flags & SPINAL_PORT_HAS_MAX_AGE)) {
            // People and planners send commands less often than sensors report.
            age = std::max(5 * period_ns, (route.type == Type::Twist ? 500 : 100) * MILLISECOND);
        }
        if (age) guards.set_max_input_age(route.index, *age, *age ? SPINAL_ACTION_LATCH : SPINAL_ACTION_OFF).or_throw();

        if (const std::string name = route.prefix + "allow_non_finite"; parameters.has(name)) {
            spinal_action action = parameters.flag(name) ? SPINAL_ACTION_OFF : SPINAL_ACTION_SKIP;
            guards.set_non_finite_input(route.index, action).or_throw();
        }
    }
}

void guard_outputs(const Node &node, spinal::Guards &guards, Parameters &parameters, Routes &outputs, bool has_file) {
    for (Route &route : outputs) {
        auto values = [&](const char *name) { return spinal::Values{parameters.numbers(route.prefix + name)}; };
        spinal::Values lowest = values("lowest"), highest = values("highest"), rate = values("max_rate");
        if (!lowest.values.empty() || !highest.values.empty()) {
            guards.set_limits(route.index, lowest, highest, SPINAL_ACTION_CLAMP).or_throw();
        }
        if (has_file && lowest.values.empty() != highest.values.empty()) {
            node.log(RCUTILS_LOG_SEVERITY_WARN, "one limit replaces both of any in the file, and leaves a side open; "
                                                "set " + route.prefix + "lowest and " + route.prefix + "highest");
        }
        if (!rate.values.empty()) guards.set_rate_limit(route.index, rate, SPINAL_ACTION_CLAMP).or_throw();
        if (std::optional<int64_t> blend = parameters.nanoseconds(route.prefix + "blend")) {
            guards.set_blend(route.index, *blend, values("blend_from")).or_throw();
        }
        if (spinal::Values safe = values("safe"); !safe.values.empty()) {
            guards.set_safe_values(route.index, safe).or_throw();
            route.port.flags |= SPINAL_PORT_HAS_SAFE_VALUES;
        }
    }
}

}  // namespace spinal_ros
