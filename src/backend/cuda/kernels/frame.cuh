// What every step needs: its body, its addresses, and a way to fail.
#pragma once

#include "numbers.cuh"

template <class Body> __device__ inline const Body& body_of(const Step& step) {
    return reinterpret_cast<const Body&>(step.body);
}

template <class T = u8> __device__ inline T* at(const Frame& frame, Address address) {
    return reinterpret_cast<T*>((address & IN_WEIGHTS ? frame.weights : frame.arena) + (address & ~IN_WEIGHTS));
}

// Keeps the tick's first failure. Later steps still run, and nothing of the tick is committed.
__device__ inline void fail(Failure* failure, u32 label, u32 kind, i64 index = 0, u64 len = 0) {
    if (atomicCAS(&failure->step, 0, label + 1) != 0) return;
    failure->kind = kind;
    failure->index = index;
    failure->len = len;
}

// Where the threads of a block that share a result leave their parts of it.
union Partials {
    Bits numbers[BLOCK_THREADS];
    float4 groups[BLOCK_THREADS];
    f32 floats[4 * BLOCK_THREADS];
};
