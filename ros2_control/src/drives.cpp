#include "drives.hpp"

#include <algorithm>
#include <cmath>

namespace spinal_controller {

namespace {

std::array<bool, QUANTITIES> parse_interfaces(const std::vector<std::string> &names) {
    std::array<bool, QUANTITIES> has{};
    for (const std::string &name : names) {
        auto found = std::find(QUANTITY_NAMES.begin(), QUANTITY_NAMES.end(), name);
        if (found == QUANTITY_NAMES.end()) {
            refuse("'command_interfaces' has " + quoted(name) + "; choose from position, velocity, effort, kp and " +
                   "kd, and give the hardware's own words under 'interface_names'");
        }
        has[found - QUANTITY_NAMES.begin()] = true;
    }
    if (!(has[KP] && has[KD]) && !(has[EFFORT] && names.size() == 1)) {
        refuse("'command_interfaces' must be effort alone, or have both kp and kd: nothing else can damp a joint");
    }
    return has;
}

std::vector<double> parse_max_effort(std::vector<double> limits, size_t joints) {
    if (limits.size() <= 1) limits.resize(joints, limits.empty() ? HUGE_VAL : double{limits[0]});
    if (limits.size() != joints || !std::all_of(limits.begin(), limits.end(), [](double it) { return it > 0; })) {
        refuse("'max_effort' must be one positive number, or one for each of the " + std::to_string(joints) +
               " joints");
    }
    return limits;
}

// Every other status is a good tick's or a skipped one's.
bool calls_for_rest(spinal_status status) {
    return status == SPINAL_FAULTED || status == SPINAL_STALE || status == SPINAL_PAUSED || status == SPINAL_NOT_READY;
}

}  // namespace

Drives::Drives(const spinal::Pipeline &pipeline, spinal::Loop &loop, const Settings &settings)
    : reader_(spinal::Reader::create(loop).or_throw()),
      is_given_(settings.joints.size()),
      has_interface_(parse_interfaces(settings.command_interfaces)),
      max_effort_(parse_max_effort(settings.max_effort, settings.joints.size())),
      rest_positions_(settings.joints.size(), UNKNOWN) {
    outputs_.fill(rest_positions_);
    commands_.fill(std::vector<double>(settings.joints.size()));
    for (size_t output = 0; output < pipeline.info().or_throw().output_count; output++) {
        bind(pipeline, output, settings);
    }
    for (size_t joint = 0; joint < settings.joints.size(); joint++) claim(joint, settings);
    if (interfaces_.empty()) refuse("no output is a joint's target; give one a kind such as 'target/joint/position'");
    learn_safe_values(loop);
}

void Drives::bind(const spinal::Pipeline &pipeline, size_t output, const Settings &settings) {
    const spinal::PortInfo port = pipeline.output(output).or_throw();
    const Quantity quantity = quantity_of(port);
    if (quantity == QUANTITIES) return;
    const bool is_chunk = port.temporal_axis >= 0;
    const bool has_names = is_chunk ? pipeline.output_axis(output, port.ndim - 1).or_throw().name_count > 0
                                    : port.element_names != nullptr;
    const spinal::Mapping mapping = map_joints(port, has_names, settings);
    std::vector<double> &values = outputs_[quantity];
    (is_chunk ? reader_.bind_row(output, values, mapping) : reader_.bind(output, values, mapping)).or_throw();
    if (is_chunk) chunks_.push_back(output);

    auto driven = has_names ? pipeline.find_driven(output, mapping).or_throw() : std::vector<uint8_t>(values.size(), 1);
    for (size_t joint = 0; joint < driven.size(); joint++) {
        if (driven[joint] && std::exchange(is_given_[joint][quantity], true)) {
            refuse("output " + quoted(port.name) + " is the second to give joint " + quoted(settings.joints[joint]) +
                   " its " + QUANTITY_NAMES[quantity] + "; take the kind off one of them");
        }
    }
}

// A joint with no target is left to other controllers.
void Drives::claim(size_t joint, const Settings &settings) {
    const auto &is_given = is_given_[joint];
    const std::string &name = settings.joints[joint];
    if (!is_given[POSITION] && !is_given[VELOCITY] && !is_given[EFFORT]) return;
    if ((is_given[POSITION] && !is_given[KP]) || (is_given[VELOCITY] && !is_given[KD])) {
        refuse("joint " + quoted(name) + " has a target but no gain; give the policy `kp` and `kd` in a robot's file");
    }
    for (size_t quantity = 0; quantity < QUANTITIES; quantity++) {
        if (has_interface_[quantity]) {
            interfaces_.push_back({name + "/" + settings.interface_names[quantity], &commands_[quantity][joint]});
        } else if (has_interface_[KP] && is_given[quantity]) {
            refuse("joint " + quoted(name) + " has a target for its " + QUANTITY_NAMES[quantity] +
                   "; add that to 'command_interfaces', or use effort alone");
        }
    }
}

// A reader gets them only during a fault, and they are needed before the first tick and after a clear too.
void Drives::learn_safe_values(spinal::Loop &loop) {
    loop.request(SPINAL_REQUEST_TRIP).or_throw();
    read();
    safe_ = outputs_;
    // The first reset ends the fault, and the second takes a robot from `on_fault` to `start`.
    for (int i = 0; i < 2; i++) loop.wait(loop.request(SPINAL_REQUEST_RESET).or_throw()).or_throw();
}

spinal_status Drives::read() noexcept {
    spinal_status status = reader_.read().code();
    for (size_t output : chunks_) {
        // A fault may come between two calls.
        if (spinal_status later = reader_.sample(output).code(); calls_for_rest(later)) status = later;
    }
    return status;
}

spinal_status Drives::update(const Sensors &sensors) noexcept {
    const spinal_status status = read();
    // What the reader holds through a skipped tick is good only if it was being followed.
    is_following_ = status == SPINAL_OK || (is_following_ && !calls_for_rest(status));
    if (is_following_) std::fill(rest_positions_.begin(), rest_positions_.end(), UNKNOWN);
    give(sensors);
    return status;
}

void Drives::let_go(const Sensors &sensors) noexcept {
    is_following_ = false;
    give(sensors);
    std::fill(rest_positions_.begin(), rest_positions_.end(), UNKNOWN);
    // An effort that damps now would push for ever.
    std::fill(commands_[EFFORT].begin(), commands_[EFFORT].end(), 0.0);
}

Drives::Command Drives::at_rest(size_t joint, double position) noexcept {
    auto safe_or = [&](Quantity quantity, double other) {
        return std::isnan(safe_[quantity][joint]) ? other : safe_[quantity][joint];
    };
    const double kp = safe_or(KP, 0), last_kd = std::isfinite(outputs_[KD][joint]) ? outputs_[KD][joint] : 0;
    // A stiff joint holds where its rest began, and a limp one's target goes along with it.
    if (kp == 0 || !std::isfinite(rest_positions_[joint])) rest_positions_[joint] = position;
    return {safe_or(POSITION, rest_positions_[joint]), safe_or(VELOCITY, 0), safe_or(EFFORT, 0), kp,
            safe_or(KD, last_kd)};
}

void Drives::give(const Sensors &sensors) noexcept {
    for (size_t joint = 0; joint < is_given_.size(); joint++) {
        const double position = sensors.joints(POSITION)[joint], velocity = sensors.joints(VELOCITY)[joint];
        Command command = is_following_ ? Command{position} : at_rest(joint, position);
        for (size_t quantity = 0; is_following_ && quantity < QUANTITIES; quantity++) {
            if (is_given_[joint][quantity]) command[quantity] = outputs_[quantity][joint];
        }
        if (!std::isfinite(command[POSITION])) command[KP] = 0;
        if (!has_interface_[KP]) {
            // A joint can be damped without its position.
            if (command[KP] != 0) command[EFFORT] += command[KP] * (command[POSITION] - position);
            if (command[KD] != 0) command[EFFORT] += command[KD] * (command[VELOCITY] - velocity);
        }
        for (size_t quantity = 0; quantity < QUANTITIES; quantity++) {
            // No NaN reaches a motor. A position stays, since its kp is now 0 and a jump might break a limit.
            double &value = commands_[quantity][joint];
            value = std::isfinite(command[quantity]) ? command[quantity] : quantity == POSITION ? value : 0;
        }
        commands_[EFFORT][joint] = std::clamp(commands_[EFFORT][joint], -max_effort_[joint], max_effort_[joint]);
    }
}

}  // namespace spinal_controller
