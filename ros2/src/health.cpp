#include "health.hpp"

#include <diagnostic_msgs/msg/diagnostic_status.h>
#include <diagnostic_msgs/msg/key_value.h>

namespace spinal_ros {

namespace {

constexpr uint8_t OK = diagnostic_msgs__msg__DiagnosticStatus__OK, WARN = diagnostic_msgs__msg__DiagnosticStatus__WARN,
                  ERROR = diagnostic_msgs__msg__DiagnosticStatus__ERROR;

}  // namespace

Health::Health(Node &node, const spinal::Loop &loop, const std::list<InputTopic> &topics,
               const std::vector<Route> &inputs, const std::vector<Route> &outputs)
    : node_(node),
      loop_(loop),
      topics_(topics),
      inputs_(inputs),
      outputs_(outputs),
      message_(SPINAL_ROS_MESSAGE(diagnostic_msgs, DiagnosticArray)),
      publish_(node.advertise("/diagnostics", message_)) {
    fill(message_->status, diagnostic_msgs__msg__DiagnosticStatus__Sequence__init, 1);
    assign(message_->status.data->name, node_.name());
}

std::string Health::describe(const spinal_fault &fault) const {
    auto port = [&](const std::vector<Route> &routes) {
        if (fault.port < 0 || static_cast<size_t>(fault.port) >= routes.size()) return std::string();
        return " '" + std::string(routes[fault.port].port.name) + "' on " + routes[fault.port].topic;
    };
    switch (fault.cause) {
    case SPINAL_CAUSE_STALE_INPUT: return "stale input" + port(inputs_);
    case SPINAL_CAUSE_NON_FINITE_INPUT: return "non-finite input" + port(inputs_);
    case SPINAL_CAUSE_NON_FINITE_OUTPUT: return "non-finite output" + port(outputs_);
    case SPINAL_CAUSE_NON_FINITE_STATE: return "non-finite state";
    case SPINAL_CAUSE_LIMIT: return "limit broken by output" + port(outputs_);
    case SPINAL_CAUSE_RATE: return "rate limit broken by output" + port(outputs_);
    case SPINAL_CAUSE_STALE_OUTPUT: return "stale outputs";
    case SPINAL_CAUSE_DEADLINE: return "missed deadlines";
    case SPINAL_CAUSE_TRIPPED: return "tripped on request";
    case SPINAL_CAUSE_DEVICE_FAULT: return "the GPU or its driver failed";
    case SPINAL_CAUSE_PANIC: return "internal error";
    default: return "failed tick";
    }
}

Health::State Health::judge(const spinal::Status &status, const spinal_fault &fault) const {
    if (fault.cause != SPINAL_CAUSE_NONE) return {ERROR, "fault: " + describe(fault)};
    std::vector<std::string> troubles;
    for (const InputTopic &topic : topics_) {
        if (std::string trouble = topic.trouble(); !trouble.empty()) {
            troubles.push_back(topic.topic() + " (" + trouble + ")");
        }
    }
    if (!troubles.empty()) return {WARN, "waiting for " + join(troubles)};
    switch (status.code()) {
    case SPINAL_OK: return {OK, "running"};
    case SPINAL_NOT_READY: return {WARN, "waiting for the first good tick"};
    case SPINAL_PAUSED: return {WARN, "paused"};
    case SPINAL_STALE: return {ERROR, "stale outputs"};
    default: return {WARN, std::string("skipping ticks: ") + status.name()};
    }
}

void Health::update(spinal::Reader &reader, const spinal::Status &status, const Stamp &stamp) {
    State state = judge(status, reader.fault().or_throw());
    auto now = std::chrono::steady_clock::now();
    if (state == last_state_ && now - last_time_ < std::chrono::seconds(1)) return;
    last_state_ = state;
    last_time_ = now;

    spinal::Statistics figures = loop_.statistics().or_throw();
    const std::pair<const char *, std::string> values[] = {
        {"status", status.name()},
        {"ticks", std::to_string(figures.ticks)},
        {"failed_ticks", std::to_string(figures.failed_ticks)},
        {"missed_deadlines", std::to_string(figures.missed_deadlines)},
        {"stale_inputs", std::to_string(figures.stale_inputs)},
        {"clamps", std::to_string(figures.clamps)},
        {"compute_p99_ns", std::to_string(figures.compute.p99_ns)},
        {"release_error_p99_ns", std::to_string(figures.release_error.p99_ns)},
    };
    diagnostic_msgs__msg__DiagnosticStatus &report = *message_->status.data;
    if (report.values.size == 0) fill(report.values, diagnostic_msgs__msg__KeyValue__Sequence__init, std::size(values));
    for (size_t i = 0; i < std::size(values); i++) {
        assign(report.values.data[i].key, values[i].first);
        assign(report.values.data[i].value, values[i].second);
    }
    report.level = state.first;
    assign(report.message, plain(state.second));
    message_->header.stamp = stamp;
    publish_();
}

}  // namespace spinal_ros
