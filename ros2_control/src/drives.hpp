// Turns a loop's outputs into the values of command interfaces.
#pragma once

#include "sensors.hpp"

namespace spinal_controller {

class Drives {
public:
    // Refuses targets that the hardware cannot follow. The loop must not have started.
    Drives(const spinal::Pipeline &pipeline, spinal::Loop &loop, const Settings &settings);
    Drives(const Drives &) = delete;

    const std::vector<Interface> &interfaces() const { return interfaces_; }

    // Follows the outputs or rests, and returns their status. Real-time, as is the next.
    spinal_status update(const Sensors &sensors) noexcept;
    // Gives the values that may stand when no update follows.
    void let_go(const Sensors &sensors) noexcept;

private:
    using Table = std::array<std::vector<double>, QUANTITIES>;
    using Command = std::array<double, QUANTITIES>;

    void bind(const spinal::Pipeline &pipeline, size_t output, const Settings &settings);
    void claim(size_t joint, const Settings &settings);
    void learn_safe_values(spinal::Loop &loop);
    spinal_status read() noexcept;
    Command at_rest(size_t joint, double position) noexcept;
    void give(const Sensors &sensors) noexcept;

    spinal::Reader reader_;
    std::vector<size_t> chunks_;
    std::vector<std::array<bool, QUANTITIES>> is_given_;
    std::array<bool, QUANTITIES> has_interface_{};
    // As the reader gives them; the safe ones, or UNKNOWN; and what the interfaces get.
    Table outputs_, safe_, commands_;
    std::vector<double> max_effort_, rest_positions_;
    std::vector<Interface> interfaces_;
    bool is_following_ = false;
};

}  // namespace spinal_controller
