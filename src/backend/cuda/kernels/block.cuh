// What the threads of one block do together: share items, add up and sort.
#pragma once

#include "frame.cuh"
#include "functions.cuh"

__device__ inline i32 load_i32(const u8* list, u32 index) { return i32(load_anywhere(list + 4ull * index, 4)); }
__device__ inline void store_i32(u8* list, u32 index, i32 value) { store_anywhere(list + 4ull * index, 4, u32(value)); }

// This thread's share of `count` adjacent items.
struct Share {
    u32 start, end;

    __device__ explicit Share(u32 count) {
        u32 each = (count + BLOCK_THREADS - 1) / BLOCK_THREADS;
        start = min(threadIdx.x * each, count);
        end = min(start + each, count);
    }
};

// The sum of the totals of the block's first `threads` threads. Every thread must call it.
__device__ inline Bits sum_of_first(u32 threads, u32 dtype, Bits total) {
    __shared__ Bits totals[BLOCK_THREADS];
    totals[threadIdx.x] = total;
    __syncthreads();
    Bits sum = 0;
#pragma unroll 1
    for (u32 thread = 0; thread < threads; thread++) sum = combine(Binary::Add, dtype, sum, totals[thread]);
    __syncthreads();
    return sum;
}

// A bitonic network whose comparisons all point the same way, so that `count` need not be a power of two.
__device__ inline void sort_ranks(Ranked* order, u32 count) {
    for (u32 span = 2; span / 2 < count; span *= 2) {
        for (u32 distance = span / 2; distance > 0; distance /= 2) {
            __syncthreads();
            for (u32 low = threadIdx.x; low < count; low += BLOCK_THREADS) {
                u32 high = low ^ (distance == span / 2 ? span - 1 : distance);
                if (high < low || high >= count) continue;
                Ranked a = order[low], b = order[high];
                if (a.rank > b.rank || (a.rank == b.rank && a.index > b.index)) order[low] = b, order[high] = a;
            }
        }
    }
    __syncthreads();
}
