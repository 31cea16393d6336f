// A guard's breach as one number, so that `atomicMin` keeps the one that the CPU would have found first.
#pragma once

#include "numbers.cuh"

constexpr u64 NO_BREACH = ~0ull;

struct Breach {
    // In the order in which a tick meets them.
    enum Stage : u32 { Imposed, Port, Feedback };
    enum Value : u32 { NotANumber, Positive, Negative, Finite };

    u32 stage, port, element, value, cause;
    bool latches;

    __device__ u64 encoded() const {
        // Within a port, a non-finite value is found before a broken limit.
        u64 place = u64(stage) << 60 | u64(port) << 40 | u64(value == Finite) << 39 | u64(element) << 8;
        return place | cause << 3 | value << 1 | u32(latches);
    }

    __device__ static Breach decode(u64 code) {
        u32 low = u32(code);
        return {u32(code >> 60), u32(code >> 40) & 0xfffff, u32(code >> 8) & 0x7fffffff, low >> 1 & 3, low >> 3 & 31,
                bool(low & 1)};
    }

    __device__ static Breach non_finite(u32 stage, u32 port, u32 element, f64 value, u32 cause, u32 action) {
        return {stage,   port,
                element, isnan(value) ? NotANumber : value > 0 ? Positive : Negative,
                cause,   action == Action::Latch};
    }

    __device__ void raise(u64* first) const { atomicMin(first, encoded()); }
};

__device__ inline i32 status_of(u32 cause) {
    if (is_among(cause, set_of(Cause::NonFiniteInput, Cause::NonFiniteOutput, Cause::NonFiniteState)))
        return Status::NonFinite;
    if (is_among(cause, set_of(Cause::Limit, Cause::Rate))) return Status::OutOfBounds;
    if (is_among(cause, set_of(Cause::StaleInput, Cause::StaleOutput))) return Status::Stale;
    if (cause == Cause::Deadline) return Status::DeadlineMissed;
    if (cause == Cause::FailedTick) return Status::TickFailed;
    return cause == Cause::UnboundInput ? Status::Unbound : Status::Faulted;
}
