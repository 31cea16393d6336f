// The operations that Warp's library does itself: strided fills, scans, sums, sorts and run-length encoding.
// Each takes one block. A capture chooses their offsets, so none is assumed to be aligned.

#include "block.cuh"

__device__ inline void fill_indexed(const Frame& frame, const FillIndexed& step, u32 label) {
    for (u64 item = threadIdx.x; item < step.len; item += BLOCK_THREADS) {
        u8* to = at(frame, step.to);
        u64 rest = item;
        for (u32 nth = step.rank; nth-- > 0;) {
            const FillAxis& axis = at<FillAxis>(frame, step.axes)[nth];
            u32 position = rest % axis.count;
            i32 index = axis.is_indexed ? load_i32(at(frame, axis.indices), position) : position;
            if (index < 0 || u32(index) >= axis.extent)
                return fail(frame.failure, label, FailureKind::Index, index, axis.extent);
            to += u64(index) * axis.stride;
            rest /= axis.count;
        }
#pragma unroll 1
        for (u32 byte = 0; byte < step.value_bytes; byte++) to[byte] = at(frame, step.value)[byte];
    }
}

__device__ inline void scan(const Frame& frame, const Vectors& step) {
    u32 size = size_of(step.dtype);
    Share share(step.count);
    for (u32 component = 0; component < step.components; component++) {
        auto element = [&](u32 index) {
            return load_anywhere(at(frame, step.from) + index * step.from_stride + component * size, size);
        };
        Bits total = 0;
        for (u32 index = share.start; index < share.end; index++)
            total = combine(Binary::Add, step.dtype, total, element(index));
        total = sum_of_first(share.start < share.end ? threadIdx.x : 0, step.dtype, total);
        for (u32 index = share.start; index < share.end; index++) {
            Bits before = total;
            total = combine(Binary::Add, step.dtype, total, element(index));
            store_anywhere(at(frame, step.to) + index * step.to_stride + component * size, size,
                           step.is_inclusive ? total : before);
        }
    }
}

// Sums in doubles, as the CPU does.
__device__ inline void sum(const Frame& frame, const Vectors& step) {
    u32 size = size_of(step.dtype);
    f64 product = 0;
    for (u32 component = 0; component < step.components; component++) {
        f64 total = 0;
        for (u32 index = threadIdx.x; index < step.count; index += BLOCK_THREADS) {
            auto number = [&](Address start, u32 stride) {
                return to_f64(load_anywhere(at(frame, start) + index * stride + component * size, size), step.dtype);
            };
            total +=
                number(step.from, step.from_stride) * (step.multiplies ? number(step.times, step.times_stride) : 1);
        }
        total = as_f64(sum_of_first(threadIdx.x == 0 ? BLOCK_THREADS : 0, DType::F64, bits_of(total)));
        product += total;
        if (threadIdx.x == 0 && !step.multiplies)
            store_anywhere(at(frame, step.to) + component * size, size, from_f64(total, step.dtype));
    }
    if (threadIdx.x == 0 && step.multiplies) store_anywhere(at(frame, step.to), size, from_f64(product, step.dtype));
}

// The bits of a key that count, as an unsigned number that sorts as the key does. The two zeros are equal.
__device__ inline u64 rank_of(const Sort& step, Bits key) {
    Bits sign = 1ull << (8 * size_of(step.key_dtype) - 1);
    if (is_float(step.key_dtype)) key = key > sign ? ~key : key | sign;
    if (is_signed(step.key_dtype)) key ^= sign;
    if (step.end_bit < 64) key &= (1ull << step.end_bit) - 1;
    return step.first_bit < 64 ? key >> step.first_bit : 0;
}

// Both halves of each buffer end up with the result. Pairs that are in no segment stay where they are.
__device__ inline void sort(const Frame& frame, const Sort& step) {
    u8 *keys = at(frame, step.keys), *values = at(frame, step.values);
    u32 key_bytes = size_of(step.key_dtype);
    auto move_pair = [&](u64 from, u64 to) {
        store_anywhere(keys + to * key_bytes, key_bytes, load_anywhere(keys + from * key_bytes, key_bytes));
        store_anywhere(values + to * step.value_bytes, step.value_bytes,
                       load_anywhere(values + from * step.value_bytes, step.value_bytes));
    };
    Ranked* order = at<Ranked>(frame, step.order);
    // Every thread must take the same barriers, even if the sort overwrites the lists of segments.
    __shared__ u32 start, end;
    for (u32 pair = threadIdx.x; pair < step.count; pair += BLOCK_THREADS) move_pair(pair, step.count + pair);
    for (u32 segment = 0; segment < (step.is_segmented ? step.segments : 1); segment++) {
        __syncthreads();
        if (threadIdx.x == 0) {
            start = step.is_segmented ? load_i32(at(frame, step.starts), segment) : 0;
            end = step.is_segmented ? load_i32(at(frame, step.ends), segment) : step.count;
        }
        __syncthreads();
        if (start > end || end > step.count) continue;
        for (u32 pair = start + threadIdx.x; pair < end; pair += BLOCK_THREADS) {
            order[pair] = {rank_of(step, load_anywhere(keys + u64(pair) * key_bytes, key_bytes)), pair};
        }
        sort_ranks(order + start, end - start);
        for (u32 pair = start + threadIdx.x; pair < end; pair += BLOCK_THREADS)
            move_pair(order[pair].index, step.count + pair);
    }
    __syncthreads();
    for (u32 pair = threadIdx.x; pair < step.count; pair += BLOCK_THREADS) move_pair(step.count + pair, pair);
}

__device__ inline void run_lengths(const Frame& frame, const RunLengths& step) {
    const u8* from = at(frame, step.from);
    auto starts_run = [&](u32 index) { return index == 0 || load_i32(from, index) != load_i32(from, index - 1); };
    Share share(step.count);
    u32 run = 0;
    for (u32 index = share.start; index < share.end; index++) run += starts_run(index);
    run = sum_of_first(threadIdx.x, DType::U64, run);
    for (u32 index = share.start; index < share.end; index++) {
        if (!starts_run(index)) continue;
        u32 end = index + 1;
        while (end < step.count && !starts_run(end)) end++;
        store_i32(at(frame, step.values), run, load_i32(from, index));
        store_i32(at(frame, step.lengths), run++, end - index);
    }
    if (threadIdx.x == BLOCK_THREADS - 1) store_i32(at(frame, step.run_count), 0, run);
}

extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) arrays(const Frame frame, const Step* step) {
    switch (step->kind) {
    case Kind::FillIndexed: return fill_indexed(frame, body_of<FillIndexed>(*step), step->label);
    case Kind::Scan: return scan(frame, body_of<Vectors>(*step));
    case Kind::Sum: return sum(frame, body_of<Vectors>(*step));
    case Kind::Sort: return sort(frame, body_of<Sort>(*step));
    case Kind::RunLengths: return run_lengths(frame, body_of<RunLengths>(*step));
    }
}
