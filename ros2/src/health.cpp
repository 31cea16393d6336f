#include "health.hpp"

#include <diagnostic_msgs/msg/diagnostic_status.h>
#include <diagnostic_msgs/msg/key_value.h>

namespace spinal_ros {

namespace {

constexpr uint8_t OK = diagnostic_msgs__msg__DiagnosticStatus__OK, WARN = diagnostic_msgs__msg__DiagnosticStatus__WARN,
                  ERROR = diagnostic_msgs__msg__DiagnosticStatus__ERROR;

}  // namespace

Health::Health(Node &node, std::list<Stage> &stages, const Routes &outputs)
    : stages_(stages),
      outputs_(outputs),
      info_(stages.front().pipeline.info().or_throw()),
      message_(SPINAL_ROS_MESSAGE(diagnostic_msgs, DiagnosticArray)),
      publish_(node.advertise("/diagnostics", message_)) {
    fill(message_->status, diagnostic_msgs__msg__DiagnosticStatus__Sequence__init, 1);
    assign(message_->status.data->name, node.name());
}

std::string Health::describe(const Stage &stage, const spinal_fault &fault) const {
    const size_t port = static_cast<size_t>(fault.port);
    auto input = [&]() -> std::string {
        if (fault.port < 0) return "input";
        std::string text = "input '" + std::string(stage.pipeline.input(port).or_throw().name) + "'";
        for (const InputTopic &topic : stage.topics) {
            if (topic.carries(port)) return text + " on " + topic.topic();
        }
        return text + " from a feed";
    };
    auto output = [&]() -> std::string {
        if (fault.port < 0) return "output";
        std::string text = "output '" + std::string(stage.pipeline.output(port).or_throw().name) + "'";
        return &stage == &stages_.front() ? text + " on " + outputs_[port].topic : text;
    };
    switch (fault.cause) {
    case SPINAL_CAUSE_STALE_INPUT: return "stale " + input();
    case SPINAL_CAUSE_NON_FINITE_INPUT: return "non-finite " + input();
    case SPINAL_CAUSE_INPUT_LIMIT: return "limit broken by " + input();
    case SPINAL_CAUSE_NOT_UNIT_LENGTH: return "not unit length in " + input();
    case SPINAL_CAUSE_TILT: return "too much tilt in " + input();
    case SPINAL_CAUSE_NON_FINITE_OUTPUT: return "non-finite " + output();
    case SPINAL_CAUSE_NON_FINITE_STATE: return "non-finite state";
    case SPINAL_CAUSE_LIMIT: return "limit broken by " + output();
    case SPINAL_CAUSE_RATE: return "rate limit broken by " + output();
    case SPINAL_CAUSE_STALE_OUTPUT: return "stale outputs";
    case SPINAL_CAUSE_DEADLINE: return "missed deadlines";
    case SPINAL_CAUSE_TRIPPED: return "tripped on request";
    case SPINAL_CAUSE_FAILED_TICK: return "failed tick";
    case SPINAL_CAUSE_DEVICE_FAULT: return "the GPU or its driver failed";
    case SPINAL_CAUSE_PANIC: return "internal error";
    default: return "cause " + std::to_string(fault.cause) + " of spinal.h";
    }
}

std::string Health::list_troubles() const {
    std::vector<std::string> troubles;
    for (const Stage &stage : stages_) {
        for (const InputTopic &topic : stage.topics) {
            if (std::string trouble = topic.trouble(); !trouble.empty()) {
                troubles.push_back(topic.topic() + " (" + trouble + ")");
            }
        }
    }
    return join(troubles);
}

Health::Verdict Health::judge(const spinal::Status &status, const std::string &troubles) {
    std::string feeds;
    for (auto feed = std::next(stages_.begin()); feed != stages_.end(); ++feed) {
        if (feed->reader.read().code() != SPINAL_FAULTED) continue;
        feeds += "; fault in a feed: " + describe(*feed, feed->reader.fault().or_throw());
    }
    spinal::Fault fault = stages_.front().reader.fault().or_throw();
    if (fault.cause != SPINAL_CAUSE_NONE) return {ERROR, "fault: " + describe(stages_.front(), fault) + feeds};
    // A robot that ticks has all that its mode needs.
    if (!troubles.empty() && (info_.mode_count == 0 || status.code() == SPINAL_NOT_READY)) {
        return {WARN, "waiting for " + troubles + feeds};
    }
    switch (status.code()) {
    case SPINAL_OK: return {feeds.empty() ? OK : WARN, "running" + feeds};
    case SPINAL_NOT_READY: return {WARN, "waiting for the first good tick" + feeds};
    case SPINAL_PAUSED: return {WARN, "paused" + feeds};
    case SPINAL_STALE: return {ERROR, "stale outputs" + feeds};
    default: return {WARN, std::string("skipping ticks: ") + status.name() + feeds};
    }
}

void Health::update(const spinal::Status &status, const Stamp &stamp) {
    const std::string troubles = list_troubles();
    const Verdict verdict = judge(status, troubles);
    const int64_t mode = stages_.front().reader.reading().or_throw().mode;
    auto now = std::chrono::steady_clock::now();
    if (std::tie(verdict, mode, troubles) == last_state_ && now - last_time_ < std::chrono::seconds(1)) return;
    last_state_ = {verdict, mode, troubles};
    last_time_ = now;

    spinal::Statistics figures = stages_.front().loop.statistics().or_throw();
    std::vector<std::pair<const char *, std::string>> values = {
        {"status", status.name()},
        {"ticks", std::to_string(figures.ticks)},
        {"failed_ticks", std::to_string(figures.failed_ticks)},
        {"missed_deadlines", std::to_string(figures.missed_deadlines)},
        {"stale_inputs", std::to_string(figures.stale_inputs)},
        {"clamps", std::to_string(figures.clamps)},
        {"compute_p99_ns", std::to_string(figures.compute.p99_ns)},
        {"release_error_p99_ns", std::to_string(figures.release_error.p99_ns)},
    };
    if (info_.mode_count > 0) {
        values.emplace_back("mode", mode < 0 ? "" : plain(info_.modes[mode]));
        values.emplace_back("missing", plain(troubles));
    }
    diagnostic_msgs__msg__DiagnosticStatus &report = *message_->status.data;
    if (report.values.size == 0) fill(report.values, diagnostic_msgs__msg__KeyValue__Sequence__init, values.size());
    for (size_t i = 0; i < values.size(); i++) {
        assign(report.values.data[i].key, values[i].first);
        assign(report.values.data[i].value, values[i].second);
    }
    report.level = verdict.first;
    assign(report.message, plain(verdict.second));
    message_->header.stamp = stamp;
    publish_();
}

}  // namespace spinal_ros
