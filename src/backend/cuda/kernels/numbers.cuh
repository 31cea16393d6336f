// Elements whose type is known only at run time, and the conversions among them.
#pragma once

#include "records.h"

// An element's bytes, zero-extended.
using Bits = u64;

// This thread among all of the launch, and how many there are.
__device__ inline u32 first_item() { return blockIdx.x * BLOCK_THREADS + threadIdx.x; }
__device__ inline u32 all_threads() { return gridDim.x * BLOCK_THREADS; }

// Which part holds an item, given parts in the order of their `first` items.
template <class Part> __device__ inline u32 part_of(const Part* parts, u32 count, u32 item) {
    u32 low = 0;
    for (u32 high = count; high - low > 1;) {
        u32 middle = (low + high) / 2;
        if (parts[middle].first <= item) low = middle;
        else high = middle;
    }
    return low;
}

__device__ inline bool is_among(u32 dtype, u32 set) { return set >> dtype & 1; }
template <class... Types> __device__ constexpr u32 set_of(Types... types) { return ((1u << types) | ...); }

__device__ inline bool is_float(u32 dtype) {
    return is_among(dtype, set_of(DType::F16, DType::BF16, DType::F32, DType::F64));
}

__device__ inline bool is_signed(u32 dtype) {
    return is_among(dtype, set_of(DType::I8, DType::I16, DType::I32, DType::I64));
}

__device__ inline u32 size_of(u32 dtype) {
    if (is_among(dtype, set_of(DType::I32, DType::U32, DType::F32))) return 4;
    if (is_among(dtype, set_of(DType::I64, DType::U64, DType::F64))) return 8;
    return is_among(dtype, set_of(DType::Bool, DType::I8, DType::U8)) ? 1 : 2;
}

__device__ inline Bits load(const u8* at, u32 size) {
    if (size == 4) return *reinterpret_cast<const u32*>(at);
    if (size == 8) return *reinterpret_cast<const u64*>(at);
    return size == 2 ? *reinterpret_cast<const u16*>(at) : *at;
}

__device__ inline void store(u8* at, u32 size, Bits bits) {
    if (size == 4) *reinterpret_cast<u32*>(at) = u32(bits);
    else if (size == 8) *reinterpret_cast<u64*>(at) = bits;
    else if (size == 2) *reinterpret_cast<u16*>(at) = u16(bits);
    else *at = u8(bits);
}

// A GPU faults on a misaligned access, and callers' tensors may lie anywhere.
__device__ inline Bits load_anywhere(const u8* at, u32 size) {
    if ((u64(at) & (size - 1)) == 0) return load(at, size);
    Bits bits = 0;
#pragma unroll 1
    for (u32 byte = 0; byte < size; byte++) bits |= Bits(at[byte]) << 8 * byte;
    return bits;
}

__device__ inline void store_anywhere(u8* at, u32 size, Bits bits) {
    if ((u64(at) & (size - 1)) == 0) return store(at, size, bits);
#pragma unroll 1
    for (u32 byte = 0; byte < size; byte++) at[byte] = u8(bits >> 8 * byte);
}

__device__ inline Bits bits_of(f32 value) { return __float_as_uint(value); }
__device__ inline Bits bits_of(f64 value) { return __double_as_longlong(value); }
__device__ inline f32 as_f32(Bits bits) { return __uint_as_float(u32(bits)); }
__device__ inline f64 as_f64(Bits bits) { return __longlong_as_double(bits); }

__device__ inline bool is_finite(Bits bits, u32 dtype) {
    Bits exponent = dtype == DType::F32   ? 0xffull << 23
                    : dtype == DType::F64 ? 0x7ffull << 52
                    : dtype == DType::F16 ? 0x1full << 10
                                          : 0xffull << 7;
    return !is_float(dtype) || (bits & exponent) != exponent;
}

// An integer or a boolean as 64 bits of its own signedness.
__device__ inline Bits widen(Bits bits, u32 dtype) {
    u32 spare = 64 - 8 * size_of(dtype);
    if (dtype == DType::Bool) return bits != 0;
    return is_signed(dtype) ? Bits(i64(bits << spare) >> spare) : bits;
}

__device__ inline Bits narrow(Bits wide, u32 dtype) { return wide & ~0ull >> (64 - 8 * size_of(dtype)); }

__device__ inline f32 from_f16(u16 bits) {
    f32 value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ __noinline__ f64 to_f64(Bits bits, u32 dtype) {
    if (dtype == DType::F32) return as_f32(bits);
    if (dtype == DType::F64) return as_f64(bits);
    if (dtype == DType::BF16) return as_f32(bits << 16);
    if (dtype == DType::U64) return f64(bits);
    return dtype == DType::F16 ? from_f16(bits) : f64(i64(widen(bits, dtype)));
}

// As in C. Where C leaves it undefined, a float saturates at 64 bits and then wraps, and NaN gives 0.
__device__ __noinline__ Bits from_f64(f64 value, u32 dtype) {
    if (dtype == DType::F32) return bits_of(f32(value));
    if (dtype == DType::F64) return bits_of(value);
    if (dtype == DType::Bool) return value != 0;
    if (!is_float(dtype)) {
        if (isnan(value)) return 0;
        return dtype == DType::U64 && value >= 0 ? __double2ull_rz(value) : narrow(__double2ll_rz(value), dtype);
    }
    // An inexact single is made odd, so that rounding it again gives what rounding once would.
    f32 single = __double2float_rz(value);
    u32 odd = __float_as_uint(single) | (f64(single) != value);
    if (dtype == DType::BF16) return isnan(value) ? 0x7fc0 : (odd + 0x7fff + (odd >> 16 & 1)) >> 16;
    u16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(as_f32(odd)));
    return half;
}

__device__ __noinline__ Bits convert_slowly(Bits bits, u32 from, u32 to) {
    if (!is_float(from) && !is_float(to)) return to == DType::Bool ? bits != 0 : narrow(widen(bits, from), to);
    // A 64-bit integer would be rounded twice on its way through a double.
    if (to == DType::F32 && from == DType::I64) return bits_of(f32(i64(bits)));
    if (to == DType::F32 && from == DType::U64) return bits_of(f32(bits));
    return from_f64(to_f64(bits, from), to);
}

__device__ inline Bits convert(Bits bits, u32 from, u32 to) {
    return from == to && from != DType::Bool ? bits : convert_slowly(bits, from, to);
}
