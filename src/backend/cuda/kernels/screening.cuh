// The guards on an input, number for number as screening.rs applies them.
#pragma once

#include "element.cuh"
#include "transfer.cuh"

// An element as the guards leave it, unless there is a breach.
struct Screened {
    Bits bits;
    u32 clamps;
    u64 breach;
    // The value that broke a limit.
    f64 evidence;
};

struct Attitude {
    f64 length, cosine;
    // The last is whether another guard has refused a component.
    bool is_not_unit, is_tilted, is_refused;

    __device__ bool passes() const { return isfinite(length) && !is_not_unit && !is_tilted; }
};

struct Screening {
    const DeviceState& device;
    const InputGuards& guards;
    // Where the input is, unless it has been sampled already.
    const Transfer* tensor;

    __device__ Bits sample(Element input) const {
        return tensor ? read_tensor(*tensor, input.index, input.slot.dtype) : input.get(device.sampled);
    }

    __device__ Screened alone(Element input, Bits bits) const {
        Screened it = {bits, 0, NO_BREACH, 0};
        if (input.offends(bits, guards.non_finite)) {
            it = {input.get(device.accepted), 1, NO_BREACH, 0};
            if (guards.non_finite != Action::Clamp || !device.progress->has_accepted ||
                input.offends(it.bits, guards.non_finite)) {
                it.breach =
                    input.non_finite(Breach::Port, bits, Cause::NonFiniteInput, guards.non_finite).encoded_for_input();
                return it;
            }
        }
        if (guards.limits == Action::Off) return it;
        Limits limits = device.input_limits[input.slot.first_limit + input.index % guards.limit_count];
        f64 value = to_f64(it.bits, input.slot.dtype);
        if (!(value < limits.low || value > limits.high)) return it;
        Breach breach = Breach::of_value(input.port, input.index, Cause::InputLimit, guards.limits);
        if (guards.limits != Action::Clamp) return {bits, 0, breach.encoded_for_input(), value};
        return {from_f64(fmin(fmax(value, limits.low), limits.high), input.slot.dtype), it.clamps + 1, NO_BREACH, 0};
    }

    // That of the rotation whose axis begins at `start`: the new one, or the last that was accepted.
    __device__ __noinline__ Attitude attitude(Element start, bool is_last) const {
        f64 square = 0, level = 0, z = 0;
        bool is_refused = false;
#pragma unroll 1
        for (u32 nth = 0; nth < guards.component_count; nth++) {
            Element component = start.at(start.index + guards.components[nth] * guards.stride);
            Screened it = {component.get(device.accepted), 0, NO_BREACH, 0};
            if (!is_last) it = alone(component, sample(component));
            f64 value = to_f64(it.bits, start.slot.dtype);
            square += value * value;
            if (nth == 1) level = square;
            if (nth == 2) z = value;
            is_refused |= it.breach != NO_BREACH;
        }
        f64 length = sqrt(square), cosine = guards.component_count == 4 ? 1 - 2 * level / square : -z / length;
        return {length, cosine, guards.unit_length != Action::Off && !(fabs(length - 1) <= guards.tolerance),
                guards.tilt != Action::Off && !(cosine >= guards.least_cosine), is_refused};
    }

    // Judges the rotation whose axis begins at `start`. `it` is that of one component, the element `own`.
    __device__ __noinline__ Screened rotation(Element start, Element own, Screened it) const {
        auto [length, cosine, is_not_unit, is_tilted, is_refused] = attitude(start, false);
        if (is_refused || (!is_not_unit && !is_tilted)) return it;

        bool is_beyond_repair = is_not_unit && !(guards.unit_length == Action::Clamp && length > 0 && isfinite(length));
        if (!is_beyond_repair && !is_tilted)
            return {nearest(to_f64(it.bits, own.slot.dtype) / length, own.slot.dtype), it.clamps + 1, NO_BREACH, 0};
        u32 action = is_beyond_repair ? guards.unit_length : guards.tilt;
        if (action == Action::Clamp && device.progress->has_accepted && attitude(start, true).passes())
            return {own.get(device.accepted), it.clamps + 1, NO_BREACH, 0};
        u32 cause = is_beyond_repair ? Cause::NotUnitLength : Cause::Tilt;
        return {it.bits, 0, Breach::of_value(start.port, start.index, cause, action).encoded_for_input(),
                is_beyond_repair ? length : cosine};
    }

    // Each component's thread judges the whole rotation, so that none waits for another.
    __device__ Screened screen(Element input, Bits bits) const {
        Screened it = alone(input, bits);
        if (it.breach != NO_BREACH || (guards.unit_length == Action::Off && guards.tilt == Action::Off)) return it;
        u32 place = input.index / guards.stride % guards.length;
        bool is_component = false;
        for (u32 nth = 0; nth < guards.component_count; nth++) is_component |= guards.components[nth] == place;
        return is_component ? rotation(input.at(input.index - place * guards.stride), input, it) : it;
    }
};
