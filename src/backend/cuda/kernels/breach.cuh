// A breach as one number, so that `atomicMin` keeps the one that the CPU would have found first.
#pragma once

#include "numbers.cuh"

constexpr u64 NO_BREACH = ~0ull;

struct Breach {
    // In the order in which a tick meets them. Among the inputs, a breach that latches comes first.
    enum Stage : u32 { Imposed, LatchingInput, Port, Feedback };
    enum Value : u32 { NotANumber, Positive, Negative, Finite };

    u32 stage, port, element, value, cause;
    bool latches;

    __device__ bool is_of_rotation() const { return cause == Cause::NotUnitLength || cause == Cause::Tilt; }

    __device__ u64 encoded() const {
        // Within a port, a non-finite value is found before a broken limit, and that before a wrong rotation.
        u64 pass = u64(value == Finite) + u64(is_of_rotation());
        return u64(stage) << 60 | u64(port) << 41 | pass << 39 | u64(element) << 8 | cause << 3 | value << 1 |
               u32(latches);
    }

    __device__ static Breach decode(u64 code) {
        u32 low = u32(code);
        return {u32(code >> 60), u32(code >> 41) & 0x7ffff, u32(code >> 8) & 0x7fffffff, low >> 1 & 3, low >> 3 & 31,
                bool(low & 1)};
    }

    __device__ static Breach non_finite(u32 stage, u32 port, u32 element, f64 value, u32 cause, u32 action) {
        return {stage,   port,
                element, isnan(value) ? NotANumber : value > 0 ? Positive : Negative,
                cause,   action == Action::Latch};
    }

    __device__ static Breach of_value(u32 port, u32 element, u32 cause, u32 action) {
        return {Port, port, element, Finite, cause, action == Action::Latch};
    }

    __device__ u64 encoded_for_input() const {
        return Breach{latches ? u32(LatchingInput) : stage, port, element, value, cause, latches}.encoded();
    }

    __device__ void raise(u64* first) const { atomicMin(first, encoded()); }
};

__device__ inline i32 status_of(u32 cause) {
    if (is_among(cause, set_of(Cause::NonFiniteInput, Cause::NonFiniteOutput, Cause::NonFiniteState)))
        return Status::NonFinite;
    if (is_among(cause, set_of(Cause::Limit, Cause::Rate, Cause::InputLimit, Cause::NotUnitLength, Cause::Tilt)))
        return Status::OutOfBounds;
    if (is_among(cause, set_of(Cause::StaleInput, Cause::StaleOutput))) return Status::Stale;
    if (cause == Cause::Deadline) return Status::DeadlineMissed;
    if (cause == Cause::FailedTick) return Status::TickFailed;
    return cause == Cause::UnboundInput ? Status::Unbound : Status::Faulted;
}
