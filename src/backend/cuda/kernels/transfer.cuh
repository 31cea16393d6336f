// The elements of a caller's tensor, in its port's order and type.
#pragma once

#include "numbers.cuh"

__device__ inline u8* element_of(const Transfer& tensor, u32 element) {
    if (!tensor.layout) return tensor.data + u64(element) * size_of(tensor.dtype);
    i64 offset = tensor.rank == 0 ? tensor.layout[element] : 0;
#pragma unroll 1
    for (u32 axis = tensor.rank; axis-- > 0;) {
        u32 length = u32(tensor.layout[2 * axis]);
        offset += element % length * tensor.layout[2 * axis + 1];
        element /= length;
    }
    return tensor.data + offset;
}

__device__ inline Bits read_tensor(const Transfer& tensor, u32 element, u32 dtype) {
    return convert(load_anywhere(element_of(tensor, element), size_of(tensor.dtype)), tensor.dtype, dtype);
}

__device__ inline void write_tensor(const Transfer& tensor, u32 element, u32 dtype, Bits bits) {
    store_anywhere(element_of(tensor, element), size_of(tensor.dtype), convert(bits, dtype, tensor.dtype));
}
