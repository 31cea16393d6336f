// Blends and limits on an output, number for number as the CPU executor's shaping.rs applies them.
#pragma once

#include "breach.cuh"

// The nearest value of a type.
__device__ inline Bits nearest(f64 value, u32 dtype) { return from_f64(is_float(dtype) ? value : round(value), dtype); }

struct Shaping {
    const DeviceState& device;
    const Slot& slot;
    const PortGuards& guards;
    u32 port;

    __device__ bool is_needed() const {
        return guards.limits != Action::Off || guards.rate != Action::Off || guards.blend_ns != 0;
    }
    __device__ f64 period() const { return f64(device.request->period_ns) / 1e9; }
    __device__ f64 row_period() const { return slot.row_period != 0 ? slot.row_period : period(); }
    __device__ ElementGuards& bounds(u32 element) const { return device.element_guards[slot.first + element]; }

    // The element in the row of an earlier chunk that applies just before this tick's first.
    __device__ f64 before(const u8* earlier, u32 element, u32 row) const {
        if (slot.rows != 0) {
            f64 rows_past = period() / row_period() - 1e-6;
            u32 current = rows_past > 0 ? u32(fmin(rows_past, f64(slot.rows - 1))) : 0;
            element = element - row * slot.row_stride + current * slot.row_stride;
        }
        u32 size = size_of(slot.dtype);
        return to_f64(load_anywhere(earlier + slot.packed + element * size, size), slot.dtype);
    }

    __device__ f64 blend(u32 element, u32 row, f64 value) const {
        if (guards.blend_ns == 0) return value;
        f64 elapsed_ns = f64(device.progress->blended_ns + device.request->period_ns);
        f64 weight = (elapsed_ns + f64(row) * row_period() * 1e9) / f64(guards.blend_ns);
        if (weight >= 1 || !(guards.has_pose || device.progress->has_origin)) return value;
        f64 start = guards.has_pose ? bounds(element).pose : before(device.origin, element, row);
        return isfinite(start) ? start + weight * (value - start) : value;
    }

    // Returns false if the tick is refused.
    __device__ bool confine(u32 element, f64& value, f64 low, f64 high, u32 cause, u32 action) const {
        if (low <= value && value <= high) return true;
        if (action == Action::Clamp && !isnan(value)) {
            value = fmin(fmax(value, low), high);
            return true;
        }
        bounds(element).evidence = value;
        Breach{Breach::Port, port, element, Breach::Finite, cause, action == Action::Latch}.raise(
            &device.tick->after);
        return false;
    }

    // `above` is the shaped element of the row before, if there is such a row.
    __device__ f64 limit(u32 element, u32 row, f64 value, f64 above) const {
        const ElementGuards& bound = bounds(element);
        bool has_limits = guards.limits != Action::Off;
        if (has_limits && !confine(element, value, bound.low, bound.high, Cause::Limit, guards.limits)) return value;
        if (guards.rate == Action::Off) return value;

        f64 previous = row > 0                     ? above
                       : device.progress->has_left ? before(device.outputs, element, row)
                       : guards.has_pose           ? bound.pose
                                                   : nan("");
        if (isfinite(previous) && isfinite(bound.per_second)) {
            f64 reach = bound.per_second * (row > 0 ? row_period() : fmin(row_period(), period()));
            confine(element, value, previous - reach, previous + reach, Cause::Rate, guards.rate);
        }
        return has_limits ? fmin(fmax(value, bound.low), bound.high) : value;
    }

    __device__ Bits apply(u32 element, u32 row, Bits bits, Bits above) const {
        f64 computed = to_f64(bits, slot.dtype), wanted = blend(element, row, computed);
        f64 limited = limit(element, row, wanted, to_f64(above, slot.dtype));
        if (bits_of(limited) != bits_of(wanted)) atomicAdd(&device.tick->output_clamps, 1);
        // A value that stays is not rewritten, since a double cannot hold every 64-bit integer.
        return bits_of(limited) == bits_of(computed) ? bits : nearest(limited, slot.dtype);
    }
};
