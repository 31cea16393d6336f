// What every kind of product needs: its weights at the width that they are stored in, its windows and its epilogue.
#pragma once

#include "frame.cuh"
#include "functions.cuh"

// Four adjacent weights, as one load.
template <u32 TYPE> struct Stored { using Group = uint2; };
template <> struct Stored<DType::F32> { using Group = float4; };
template <> struct Stored<DType::I8> { using Group = u32; };

// Four adjacent columns of packed weights.
template <u32 TYPE> struct Columns {
    using Group = typename Stored<TYPE>::Group;
    const Group* first;
    u32 stride;
    Quantization pairs;

    __device__ Columns(const Frame& frame, const Product& step, u32 matrix, u32 column)
        : first(at<Group>(frame, step.right) + (matrix * step.right_strides[0] + column) / 4),
          stride(step.right_strides[1] / 4) {
        if constexpr (TYPE == DType::I8 || TYPE == DType::I16)
            pairs = at<Quantization>(frame, step.quantization)[(step.right_strides[0] ? matrix : 0) * stride + column / 4];
    }

    __device__ Group load(u32 row) const { return __ldg(first + row * stride); }

    __device__ f32 number(u32 bits, u32 nth) const {
        if constexpr (TYPE == DType::BF16) return as_f32(bits << 16);
        else if constexpr (TYPE == DType::F16) return from_f16(bits);
        else return (f32(TYPE == DType::I8 ? i32(bits << 24) >> 24 : i32(bits << 16) >> 16) - pairs.zeros[nth]) * pairs.scales[nth];
    }

    __device__ float4 numbers(Group it) const {
        if constexpr (TYPE == DType::F32) return it;
        else if constexpr (TYPE == DType::I8)
            return {number(it, 0), number(it >> 8, 1), number(it >> 16, 2), number(it >> 24, 3)};
        else return {number(it.x, 0), number(it.x >> 16, 1), number(it.y, 2), number(it.y >> 16, 3)};
    }
};

// The same of a matrix that is computed. Past its last column, that one is repeated.
struct LooseColumns {
    using Group = float4;
    const f32* first;
    u32 stride, column_stride, last;

    __device__ LooseColumns(const Frame& frame, const Product& step, u32 matrix, u32 column)
        : first(at<f32>(frame, step.right) + matrix * step.right_strides[0] + column * step.right_strides[2]),
          stride(step.right_strides[1]), column_stride(step.right_strides[2]), last(step.columns - 1 - column) {}

    __device__ Group load(u32 row) const {
        auto element = [&](u32 nth) { return first[row * stride + min(nth, last) * column_stride]; };
        return {element(0), element(1), element(2), element(3)};
    }

    __device__ float4 numbers(Group it) const { return it; }
};

// Calls `use` with the columns from `column` on, which is a multiple of four.
template <class Use>
__device__ inline auto with_columns(const Frame& frame, const Product& step, u32 matrix, u32 column, Use use) {
    if (!step.is_packed) return use(LooseColumns(frame, step, matrix, column));
    switch (step.right_dtype) {
    case DType::F16: return use(Columns<DType::F16>(frame, step, matrix, column));
    case DType::BF16: return use(Columns<DType::BF16>(frame, step, matrix, column));
    case DType::I16: return use(Columns<DType::I16>(frame, step, matrix, column));
    case DType::I8: return use(Columns<DType::I8>(frame, step, matrix, column));
    default: return use(Columns<DType::F32>(frame, step, matrix, column));
    }
}

__device__ inline void accumulate(float4& sums, f32 left, float4 right) {
    sums = {fmaf(left, right.x, sums.x), fmaf(left, right.y, sums.y), fmaf(left, right.z, sums.z),
            fmaf(left, right.w, sums.w)};
}

// A row of windows. Positions in the padding before an image wrap around, and so lie past its end.
struct Place {
    u32 image, top, left;

    __device__ static Place of(const Windows& it, u32 row) {
        u32 line = row / it.across.places;
        return {line / it.down.places * it.image_stride, line % it.down.places * it.down.step - it.down.before,
                row % it.across.places * it.across.step - it.across.before};
    }

    // What lies so far down and across from the window's corner. `channel` leads to the first pixel's.
    __device__ f32 read(const Windows& it, const f32* channel, u32 down, u32 across) const {
        u32 y = top + down, x = left + across;
        return y < it.down.len && x < it.across.len ? channel[image + y * it.down.stride + x * it.across.stride] : 0;
    }
};

__device__ inline u32 result_index(const Product& step, u32 matrix, u32 row, u32 column) {
    return matrix * step.to_strides[0] + row * step.to_strides[1] + column;
}

// Stores a sum after its epilogue.
__device__ inline void finish_sum(const Frame& frame, const Product& step, u32 index, f32 sum) {
    u32 column = index % step.to_strides[1];
    if (step.scales != 0) sum *= at<f32>(frame, step.scales)[column];
    if (step.shifts != 0) sum += at<f32>(frame, step.shifts)[column];
    if (step.has_addend) sum += at<f32>(frame, step.addend)[index];
    sum = sum < step.low ? step.low : sum > step.high ? step.high : sum;
    at<f32>(frame, step.to)[index] = step.has_activation ? float_unary(step.activation, sum) : sum;
}

__device__ inline f32 nth_of(float4 it, u32 nth) { return nth == 0 ? it.x : nth == 1 ? it.y : nth == 2 ? it.z : it.w; }
