#include "controller.hpp"

#include <algorithm>
#include <cmath>

#include "setup.hpp"

namespace spinal_controller {

namespace {

constexpr const char *DEACTIVATED = "the controller was deactivated";

}  // namespace

Controller::Controller(Settings settings)
    : settings_(std::move(settings)),
      pipeline_(load(settings_)),
      loop_(create_loop(pipeline_, settings_)),
      sensors_(pipeline_, loop_, settings_),
      drives_(pipeline_, loop_, settings_),
      observer_(spinal::Reader::create(loop_).or_throw()) {
    // Only now, since the drives trip the loop to learn its safe values, and that is no fault of the robot.
    start_recording(loop_, settings_);
    loop_.collect().or_throw();
    loop_.start().or_throw();
}

void Controller::activate() noexcept {
    // A clear may have crossed the deactivation.
    if (std::exchange(was_active_, true)) trip(DEACTIVATED);
    activation_ns_ = not_stale_ns_ = *loop_.now();
    command_ = {{}, activation_ns_};
    is_active_ = true;
    update();
}

void Controller::update(bool is_fresh) noexcept {
    const int64_t now_ns = *loop_.now();
    if (std::unique_lock lock(mutex_, std::try_to_lock); lock && received_.time_ns >= activation_ns_) {
        command_ = received_;
    }
    const bool is_silent =
        settings_.command_timeout > 0 && now_ns - command_.time_ns > nanoseconds(settings_.command_timeout);
    if (is_fresh) sensors_.commit(is_silent ? Twist{} : command_.twist, command_.time_ns);
    auto bad = std::find_if(states().begin(), states().end(), [](auto &it) { return !std::isfinite(*it.value); });
    non_finite_state_ = bad == states().end() ? nullptr : bad->name.c_str();

    // Stale outputs come back by themselves, and by now the robot may be on the floor.
    if (drives_.update(sensors_) != SPINAL_STALE) not_stale_ns_ = now_ns;
    if (now_ns - not_stale_ns_ > nanoseconds(settings_.max_age)) trip("the outputs stayed stale");
}

void Controller::deactivate() noexcept {
    is_active_ = false;
    trip(DEACTIVATED);
    drives_.let_go(sensors_);
}

void Controller::trip(const char *reason) noexcept {
    const char *none = nullptr;
    trip_reason_.compare_exchange_strong(none, reason);
    static_cast<void>(loop_.request(SPINAL_REQUEST_TRIP));
}

void Controller::command(const Twist &twist) {
    const bool is_finite = std::all_of(twist.begin(), twist.end(), [](double it) { return std::isfinite(it); });
    if (std::lock_guard lock(mutex_); is_active_) received_ = {is_finite ? twist : Twist{}, *loop_.now()};
    if (!is_finite) refuse("a velocity command is not finite, and counts as zero; check its publisher");
}

void Controller::require_active(const std::string &request) const {
    if (!is_active_) refuse("the controller is inactive; activate it before asking for " + quoted(request));
}

void Controller::request_mode(const std::string &mode) {
    require_active(mode);
    const spinal::Status status = loop_.request_mode(mode.c_str());
    if (status.code() != SPINAL_NOT_FOUND) return status.or_throw();
    const spinal::PipelineInfo info = pipeline_.info().or_throw();
    std::string modes;
    for (size_t i = 0; i < info.mode_count; i++) modes += (i ? ", " : "choose from ") + std::string(info.modes[i]);
    refuse("there is no mode " + quoted(mode) + "; " + (modes.empty() ? "only a robot's file has modes" : modes));
}

void Controller::request(const std::string &word) {
    if (word == "trip") return trip("tripped on request");
    if (word != "clear") refuse("there is no request " + quoted(word) + "; choose trip or clear");
    require_active(word);
    // A policy's memory is out of date after a fault, so this is a reset. But one that finds no fault would take a
    // robot to its `start`, as would the second of two.
    if (clearing_ && loop_.acknowledged(*clearing_).code() == SPINAL_TIMEOUT) return;
    if (observer_.read().code() != SPINAL_FAULTED) return;
    trip_reason_ = nullptr;
    clearing_ = loop_.request(SPINAL_REQUEST_RESET).or_throw();
}

Health Controller::health() {
    loop_.collect().or_throw();
    const spinal::Status status = observer_.read();
    Health health{Health::WARN, status.message(), ""};
    if (const int64_t mode = observer_.reading().or_throw().mode; mode >= 0) {
        health.mode = pipeline_.info().or_throw().modes[mode];
    }
    if (!is_active_) return {Health::OK, "inactive", health.mode};

    if (status) return {Health::OK, "running", health.mode};
    if (status.code() == SPINAL_FAULTED) {
        const char *reason = trip_reason_;
        const bool is_ours = reason && observer_.fault().or_throw().cause == SPINAL_CAUSE_TRIPPED;
        health.level = Health::ERROR;
        health.message = "fault: " + (is_ours ? reason + std::string(" (send 'clear')") : health.message);
    } else if (status.code() == SPINAL_STALE) {
        // The library's words hold the age, and would be news each time.
        health.message = "stale outputs";
    } else if (status.code() == SPINAL_NOT_READY || status.code() == SPINAL_PAUSED) {
        health.message = "waiting for a good tick";
    }
    if (const char *name = non_finite_state_) health.message += "; " + quoted(name) + " is not finite";
    return health;
}

}  // namespace spinal_controller
