#include "setup.hpp"

#include <algorithm>
#include <cmath>

namespace spinal_controller {

namespace {

void check_range(const std::string &name, double value, int highest) {
    if (!(value >= 0 && value <= highest)) refuse(quoted(name) + " must be from 0 to " + std::to_string(highest));
}

std::vector<std::string> named_joints(const spinal::Pipeline &pipeline) {
    const spinal::PipelineInfo info = pipeline.info().or_throw();
    std::vector<std::string> joints;
    for (size_t i = 0; i < info.input_count + info.output_count; i++) {
        const auto port = (i < info.input_count ? pipeline.input(i) : pipeline.output(i - info.input_count)).or_throw();
        if (quantity_of(port) == QUANTITIES || !port.element_names) continue;
        std::for_each_n(port.element_names, port.element_count, [&](const char *name) {
            if (!std::count(joints.begin(), joints.end(), name)) joints.push_back(name);
        });
    }
    return joints;
}

spinal::Guards create_guards(const spinal::Pipeline &pipeline, const Settings &settings) {
    const spinal::PipelineInfo info = pipeline.info().or_throw();
    spinal::Guards guards = spinal::Guards::create(pipeline).or_throw();
    std::optional<size_t> measured;
    for (size_t input = 0; input < info.input_count; input++) {
        const spinal::PortInfo port = pipeline.input(input).or_throw();
        if (port.role == SPINAL_ROLE_FED || is_command(port)) continue;
        if (quantity_of(port) == POSITION && !measured) measured = input;
        if (port.flags & SPINAL_PORT_HAS_MAX_AGE) continue;
        guards.set_max_input_age(input, nanoseconds(settings.max_age), SPINAL_ACTION_LATCH).or_throw();
    }
    // A robot sees to the rest itself. Without it, a rate limit would start from the targets of before a fault.
    for (size_t output = 0; info.mode_count == 0 && output < info.output_count; output++) {
        const spinal::PortInfo port = pipeline.output(output).or_throw();
        const Quantity quantity = quantity_of(port);
        if (quantity == POSITION && measured && settings.blend > 0) {
            spinal::Status status = guards.set_blend_from_input(output, nanoseconds(settings.blend), *measured);
            if (!status) refuse(status.message() + std::string("; or set 'blend' to 0"));
        } else if (quantity > POSITION && quantity < KD && !(port.flags & SPINAL_PORT_HAS_SAFE_VALUES)) {
            guards.set_safe_values(output, {{0.0}}).or_throw();
        }
    }
    return guards;
}

}  // namespace

int64_t nanoseconds(double seconds) { return std::llround(seconds * 1e9); }

spinal::Pipeline load(Settings &settings) {
    if (settings.pipeline.empty()) refuse("set the parameter 'pipeline' to a robot's file, or to a policy's folder");
    check_range("rate", settings.rate, 100000);
    check_range("latency", settings.latency, 3600);
    check_range("max_age", settings.max_age, 3600);
    check_range("command_timeout", settings.command_timeout, 3600);
    check_range("blend", settings.blend, 3600);
    check_range("black_box", settings.black_box, 3600);
    check_range("max_file_mib", settings.max_file_mib, 1000000000);
    check_range("max_total_mib", settings.max_total_mib, 1000000000);
    check_range("priority", settings.priority, 99);
    for (int64_t cpu : settings.cpus) check_range("cpus", cpu, 65535);

    spinal::LoadOptions options;
    options.flags = settings.recipe ? SPINAL_LOAD_RECIPE : 0;
    options.guards = settings.guards.empty() ? nullptr : settings.guards.c_str();
    spinal::Pipeline pipeline = spinal::Pipeline::load(settings.pipeline, options).or_throw();

    if (settings.rate == 0) settings.rate = pipeline.info().or_throw().frequency;
    if (settings.rate < 1e-3) refuse("the pipeline states no rate; set the parameter 'rate'");
    if (settings.max_age == 0) settings.max_age = std::max(0.1, 5 / settings.rate);
    if (settings.joints.empty()) settings.joints = named_joints(pipeline);
    if (settings.joints.empty()) refuse("the pipeline names no joints; list them in the parameter 'joints'");
    for (const std::string &joint : settings.joints) {
        if (std::count(settings.joints.begin(), settings.joints.end(), joint) == 1) continue;
        refuse("'joints' repeats " + quoted(joint) + "; list each once");
    }
    return pipeline;
}

spinal::Loop create_loop(const spinal::Pipeline &pipeline, const Settings &settings) {
    spinal::Instance instance = spinal::Instance::create(pipeline).or_throw();
    instance.set_guards(create_guards(pipeline, settings)).or_throw();

    const std::vector<uint32_t> cpus(settings.cpus.begin(), settings.cpus.end());
    spinal::LoopOptions options;
    options.period_ns = nanoseconds(1 / settings.rate);
    options.latency_ns = nanoseconds(settings.latency);
    options.flags = settings.use_sim_time ? SPINAL_LOOP_MANUAL_CLOCK : 0;
    options.priority = static_cast<int32_t>(settings.priority);
    options.cpus = cpus.data();
    options.cpu_count = cpus.size();
    return spinal::Loop::create(std::move(instance), options).or_throw();
}

void start_recording(spinal::Loop &loop, const Settings &settings) {
    if (settings.record.empty()) return;
    spinal::RecordOptions options;
    options.black_box_ns = nanoseconds(settings.black_box);
    options.max_file_bytes = std::llround(settings.max_file_mib * (1 << 20));
    options.max_total_bytes = std::llround(settings.max_total_mib * (1 << 20));
    loop.record(settings.record, options).or_throw();
}

}  // namespace spinal_controller
