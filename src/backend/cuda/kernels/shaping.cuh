// Blends, limits and rates on an output, number for number as the CPU executor's shaping.rs applies them.
#pragma once

#include "element.cuh"

__device__ inline bool has_start(const OutputGuards& guards, const OutputState& port) {
    return port.has_left || guards.has_pose || guards.measured != 0;
}

// The duration of a blend that starts now.
__device__ inline i64 blend_duration(const OutputGuards& guards, const OutputState& port) {
    return has_start(guards, port) ? guards.blend_ns : 0;
}

__device__ inline f64 clamp(f64 value, f64 centre, f64 reach) {
    return isfinite(centre) ? fmin(fmax(value, centre - reach), centre + reach) : value;
}

// The same element in the row before: as the policy asked for it within the limits, and as it leaves.
struct Above {
    f64 limited, shaped;
};

// One element of an output. Where the CPU has an `Option`, NaN stands for none.
struct Shaping {
    const DeviceState& device;
    Element output;
    u32 row;

    __device__ const OutputGuards& guards() const { return device.output_guards[output.port]; }
    __device__ const OutputState& port() const { return device.ports[output.port]; }
    __device__ const Progress& progress() const { return *device.progress; }
    __device__ const Pace& pace() const { return device.request->pace; }
    __device__ ElementGuards& bounds() const { return device.element_guards[output.item()]; }

    __device__ bool is_needed() const {
        return guards().limits != Action::Off || guards().rate != Action::Off || guards().blend_ns != 0 ||
               port().blend_ns > progress().blended_ns;
    }
    __device__ bool is_timed() const { return output.slot.row_ns != 0; }
    __device__ f64 row_ns() const { return is_timed() ? output.slot.row_ns : f64(pace().period_ns); }
    __device__ bool is_playing() const {
        return pace().playback == Playback::Stepped ? progress().is_playing : pace().playback == Playback::Playing;
    }

    __device__ f64 played_ns(f64 later_ns) const {
        f64 elapsed_ns = f64(pace().elapsed_ns);
        if (pace().playback == Playback::Stepped) return f64(progress().played_ns) + (is_playing() ? elapsed_ns : 0);
        return is_playing() ? elapsed_ns + later_ns : elapsed_ns;
    }

    __device__ u32 last_row(f64 later_ns) const {
        if (output.slot.rows == 0) return 0;
        f64 margin = !is_timed() ? 0.5 : pace().playback == Playback::Stopped ? 0 : 1e-6;
        f64 rows = played_ns(later_ns) / row_ns() - margin;
        return rows > 0 ? u32(fmin(rows, f64(output.slot.rows - 1))) : 0;
    }

    __device__ f64 last(u32 other_row) const {
        if (!port().has_left) return nan("");
        const Slot& slot = output.slot;
        Element other = output.at(output.index + (min(other_row, max(slot.rows, 1u) - 1) - row) * slot.row_stride);
        return other.number(device.outputs) + f64(device.carry[other.item()]);
    }

    __device__ f64 position() const {
        if (progress().next_blend == 0) return nan("");
        if (guards().measured != 0 && progress().next_blend >= Origin::Measured) {
            u32 input = guards().measured - 1;
            f64 value = Element{device.inputs_side.slots[input], input, u32(bounds().measured)}.number(device.accepted);
            if (isfinite(value)) return value;
        }
        return guards().has_pose && (port().has_new_pose || !port().has_left) ? bounds().pose : nan("");
    }

    __device__ __noinline__ f64 before(u32 other_row) const {
        f64 known = position();
        return isnan(known) ? last(other_row) : known;
    }

    __device__ f64 start() const {
        bool is_from_pose = isnan(position()) && guards().has_pose && progress().next_blend == Origin::Pose;
        return is_from_pose ? bounds().pose : before(last_row(f64(pace().delay_ns)));
    }

    __device__ f64 within_limits(f64 value) const {
        return guards().limits == Action::Off ? value : fmin(fmax(value, bounds().limits.low), bounds().limits.high);
    }

    __device__ Bits refuse(f64 value, u32 cause, u32 action) const {
        bounds().evidence = value;
        Breach::of_value(output.port, output.index, cause, action).raise(&device.tick->after);
        return 0;
    }

    __device__ f64 first_span_ns() const { return fmin(row_ns(), f64(pace().period_ns)); }

    __device__ bool breaks_rate(f64 value, u32 action, Above above) const {
        if (isnan(value) || action == Action::Clamp) return isnan(value);
        f64 previous = row > 0 ? above.limited : before(last_row(0)), span_ns = row > 0 ? row_ns() : first_span_ns();
        if (isfinite(previous)) previous = within_limits(previous);
        return clamp(value, previous, bounds().per_second * (span_ns / 1e9)) != value;
    }

    __device__ f64 slow(f64 value, Above above) const {
        f64 step = bounds().per_second * (row_ns() / 1e9);
        f64 previous = row > 0 ? above.shaped : before(last_row(0)), span_ns = row > 0 ? row_ns() : first_span_ns();
        if (row == 0 && is_playing() && is_timed()) span_ns = fmin(span_ns, played_ns(0) - f64(last_row(0)) * row_ns());
        f64 reach = bounds().per_second * (span_ns / 1e9);
        f64 start_ns = f64(row) * row_ns(), delay_ns = f64(pace().delay_ns);
        if (!is_timed() || pace().playback == Playback::Stepped || start_ns >= delay_ns + row_ns())
            return clamp(value, previous, reach);

        if (start_ns <= delay_ns) value = clamp(value, previous, reach);
        u32 first = last_row(start_ns), in_force = last_row(fmin(fmax(delay_ns, start_ns), start_ns + row_ns()));
        value = clamp(clamp(clamp(value, before(first + 1), step), before(first), step), before(in_force), step);
        return start_ns <= delay_ns ? value : clamp(value, previous, reach);
    }

    // Returns what leaves, and makes `above` that of the next row.
    __device__ __noinline__ Bits apply(Bits bits, Above& above) const {
        u32 dtype = output.slot.dtype;
        f64 computed = to_f64(bits, dtype);
        bool is_starting = progress().next_blend != 0;
        if (is_starting) {
            f64 from = start();
            output.put(device.origin, nearest(isfinite(from) ? from : computed, dtype));
        }
        f64 origin = output.number(device.origin);
        f64 duration_ns = f64(is_starting ? blend_duration(guards(), port()) : port().blend_ns);
        f64 elapsed_ns = f64(is_starting ? 0 : progress().blended_ns) + f64(pace().period_ns) + f64(row) * row_ns();
        bool is_blending = elapsed_ns < duration_ns && isfinite(origin);
        f64 wanted = is_blending ? origin + elapsed_ns / duration_ns * (computed - origin) : computed;

        f64 limited = wanted;
        Limits limits = bounds().limits;
        if (guards().limits != Action::Off && !(limits.low <= wanted && wanted <= limits.high)) {
            bool starts_outside = is_blending && (origin < limits.low || origin > limits.high);
            if (isnan(wanted) || !(guards().limits == Action::Clamp || starts_outside))
                return refuse(wanted, Cause::Limit, guards().limits);
            limited = within_limits(wanted);
        }

        f64 value = limited;
        bool is_returning = progress().is_returning && guards().has_safe_values;
        if (guards().rate != Action::Off && isfinite(bounds().per_second)) {
            u32 action = is_returning ? u32(Action::Clamp) : guards().rate;
            if (breaks_rate(limited, action, above)) return refuse(limited, Cause::Rate, action);
            value = within_limits(slow(limited, above));
        }
        if (bits_of(value) != bits_of(wanted)) atomicAdd(&device.tick->output_clamps, 1);
        if (is_returning && (is_blending || value != limited)) atomicOr(&device.tick->is_behind, 1);

        // A value that stays is not converted, since a double cannot hold every 64-bit integer.
        if (bits_of(value) != bits_of(computed)) bits = nearest(value, dtype);
        f64 stored = to_f64(bits, dtype);
        f32 rest = f32(value - stored), carry = isfinite(rest) ? rest : 0;
        device.staged_carry[output.item()] = carry;
        above = {limited, stored + f64(carry)};
        return bits;
    }
};
