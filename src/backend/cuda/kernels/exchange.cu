// A single write or read of a tensor, outside any tick.

#include "transfer.cuh"

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) exchange(const Exchange job) {
    constexpr u32 WORDS = sizeof job.axes / sizeof(i64);
    __shared__ i64 axes[WORDS];
    if (threadIdx.x == 0) {
#pragma unroll
        for (u32 word = 0; word < WORDS; word++) axes[word] = job.axes[word];
    }
    __syncthreads();
    if (job.gate && *job.gate == 0) return;

    Transfer tensor = job.tensor;
    if (!tensor.layout && tensor.rank > 0) tensor.layout = axes;
    u32 size = size_of(job.dtype);
    for (u32 element = first_item(); element < job.len; element += all_threads()) {
        u8* packed = job.packed + u64(element) * size;
        if (job.writes_tensor) write_tensor(tensor, element, job.dtype, load_anywhere(packed, size));
        else store_anywhere(packed, size, read_tensor(tensor, element, job.dtype));
    }
}
