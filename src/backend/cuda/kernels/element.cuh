// One element of a port or of a feedback value.
#pragma once

#include "breach.cuh"

// The nearest value of a type.
__device__ inline Bits nearest(f64 value, u32 dtype) { return from_f64(is_float(dtype) ? value : round(value), dtype); }

struct Element {
    const Slot& slot;
    u32 port, index;

    // Among all of a side's.
    __device__ static Element find(const Side& side, u32 item) {
        u32 port = part_of(&side.slots[0], side.count, item);
        return {side.slots[port], port, item - side.slots[port].first};
    }

    __device__ Element at(u32 other) const { return {slot, port, other}; }
    __device__ u32 item() const { return slot.first + index; }
    __device__ u32 size() const { return size_of(slot.dtype); }
    __device__ Bits get(const u8* packed) const { return load_anywhere(packed + slot.packed + index * size(), size()); }
    __device__ f64 number(const u8* packed) const { return to_f64(get(packed), slot.dtype); }
    __device__ void put(u8* packed, Bits bits) const {
        store_anywhere(packed + slot.packed + index * size(), size(), bits);
    }
    __device__ u8* in_arena() const { return slot.memory + index * size(); }
    __device__ bool offends(Bits bits, u32 action) const {
        return action != Action::Off && !is_finite(bits, slot.dtype);
    }

    __device__ Breach non_finite(u32 stage, Bits bits, u32 cause, u32 action) const {
        return Breach::non_finite(stage, port, index, to_f64(bits, slot.dtype), cause, action);
    }
};
