// Products of few rows, and convolutions that are small or have few features in a group. `tiles.cu` has the others.
#pragma once

#include "matrices.cuh"

// A lone row is bound by the latency of its loads. A loop that may end after each one would keep only one in flight.
constexpr u32 LOADS_IN_FLIGHT = 8;

// One slice of the depth, for four adjacent columns.
template <class Right>
__device__ inline float4 partial_product(const Product& step, const f32* left, const Right& right, u32 slice) {
    const u32 stride = step.left_strides[2], depth = step.depth, slices = step.slices;
    float4 sums = {};
    u32 k = slice;
#pragma unroll 1
    for (; k + (LOADS_IN_FLIGHT - 1) * slices < depth; k += LOADS_IN_FLIGHT * slices) {
        typename Right::Group groups[LOADS_IN_FLIGHT];
        f32 factors[LOADS_IN_FLIGHT];
#pragma unroll
        for (u32 nth = 0; nth < LOADS_IN_FLIGHT; nth++) {
            groups[nth] = right.load(k + nth * slices);
            factors[nth] = left[(k + nth * slices) * stride];
        }
#pragma unroll
        for (u32 nth = 0; nth < LOADS_IN_FLIGHT; nth++) accumulate(sums, factors[nth], right.numbers(groups[nth]));
    }
#pragma unroll 1
    for (; k < depth; k += slices) accumulate(sums, left[k * stride], right.numbers(right.load(k)));
    return sums;
}

// Where a row of the left matrices starts, in elements.
__device__ inline u32 row_start(const Product& step, u32 line) {
    return line / step.rows * step.left_strides[0] + line % step.rows * step.left_strides[1];
}

__device__ inline void single_product(const Frame& frame, const Product& step, Partials& partials) {
    u32 groups_per_line = (step.columns + 3) / 4, groups = step.batch * step.rows * groups_per_line;
    u32 width = BLOCK_THREADS / step.slices;
    for (u32 tile = blockIdx.x * width; tile < groups; tile += gridDim.x * width) {
        if (u32 group = tile + threadIdx.x % width; group < groups) {
            u32 line = group / groups_per_line, column = group % groups_per_line * 4;
            const f32* left = at<f32>(frame, step.left) + row_start(step, line);
            partials.groups[threadIdx.x] = with_columns(frame, step, line / step.rows, column, [&](const auto& right) {
                return partial_product(step, left, right, threadIdx.x / width);
            });
        }
        __syncthreads();
        for (u32 item = threadIdx.x; item < 4 * width; item += BLOCK_THREADS) {
            u32 group = tile + item / 4, column = group % groups_per_line * 4 + item % 4;
            if (group >= groups || column >= step.columns) continue;
            f32 sum = 0;
            for (u32 slice = 0; slice < step.slices; slice++) sum += partials.floats[4 * width * slice + item];
            finish_sum(frame, step, group / groups_per_line * step.columns + column, sum);
        }
        __syncthreads();
    }
}

// Doubles and 64-bit integers, which have no epilogue.
__device__ inline void wide_product(const Frame& frame, const Product& step) {
    for (u32 item = first_item(); item < step.batch * step.rows * step.columns; item += all_threads()) {
        u32 line = item / step.columns;
        const Bits* left = at<Bits>(frame, step.left) + row_start(step, line);
        const Bits* right = at<Bits>(frame, step.right) + line / step.rows * step.right_strides[0] +
                            item % step.columns * step.right_strides[2];
        Bits sum = 0;
#pragma unroll 1
        for (u32 k = 0; k < step.depth; k++) {
            Bits a = left[k * step.left_strides[2]], b = right[k * step.right_strides[1]];
            sum = step.dtype == DType::F64 ? bits_of(fma(as_f64(a), as_f64(b), as_f64(sum))) : sum + a * b;
        }
        at<Bits>(frame, step.to)[item] = sum;
    }
}

// A thread takes four features of one place. Neighbours take the next features, and so read adjacent channels.
__device__ inline void convolve(const Frame& frame, const Product& step) {
    const Windows windows = *at<Windows>(frame, step.windows);
    u32 groups = (step.columns + 3) / 4;
    for (u32 item = first_item(); item < step.rows * step.batch * groups; item += all_threads()) {
        u32 column = item % groups * 4, matrix = item / groups % step.batch, row = item / groups / step.batch;
        const f32* left = at<f32>(frame, step.left) + matrix * step.left_strides[0];
        Place place = Place::of(windows, row);
        float4 sums = with_columns(frame, step, matrix, column, [&](const auto& right) {
            float4 sums = {};
#pragma unroll 1
            for (u32 k = 0, down = 0, across = 0, channel = 0; k < step.depth; k++) {
                f32 value = place.read(windows, left + channel * windows.channel_stride, down * windows.down.dilation,
                                       across * windows.across.dilation);
                accumulate(sums, value, right.numbers(right.load(k)));
                if (++channel == windows.channels) channel = 0, across++;
                if (across == windows.across.taps) across = 0, down++;
            }
            return sums;
        });
#pragma unroll 1
        for (u32 nth = 0; nth < 4 && column + nth < step.columns; nth++) {
            finish_sum(frame, step, result_index(step, matrix, row, column + nth), nth_of(sums, nth));
        }
    }
}

// Adds up the slices of a tiled product, always in the same order.
__device__ inline void sum_slices(const Frame& frame, const Product& step) {
    u32 len = step.batch * step.rows * step.columns;
    for (u32 item = first_item(); item < len; item += all_threads()) {
        f32 sum = 0;
        for (u32 slice = 0; slice < step.slices; slice++) sum += at<f32>(frame, step.slice_sums)[slice * len + item];
        finish_sum(frame, step, item, sum);
    }
}
