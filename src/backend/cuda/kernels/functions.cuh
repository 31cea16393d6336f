// Every elementwise function, as the CPU backend's scalar_math.rs defines it.
#pragma once

#include <float.h>

#include "numbers.cuh"

template <class T> __device__ __noinline__ T float_unary(u32 op, T x) {
    const T lowest = sizeof(T) == 4 ? T(-FLT_MAX) : T(-DBL_MAX);
    T relu = x < 0 ? 0 : x, finite_below = x < lowest ? lowest : x;
    switch (op) {
    case Unary::Neg: return -x;
    case Unary::Abs: return fabs(x);
    case Unary::Sign: return x == 0 ? 0 : isnan(x) ? x : copysign(T(1), x);
    case Unary::Relu: return relu;
    case Unary::Floor: return floor(x);
    case Unary::Ceil: return ceil(x);
    case Unary::Round: return rint(x);
    case Unary::Trunc: return trunc(x);
    case Unary::Sqrt: return sqrt(x);
    case Unary::Exp: return exp(x);
    case Unary::Expm1:
    case Unary::Elu: return op == Unary::Elu && x > 0 ? x : expm1(x);
    case Unary::Log: return log(x);
    case Unary::Log1p: return log1p(x);
    case Unary::Erf: return erf(x);
    case Unary::Sin: return sin(x);
    case Unary::Cos: return cos(x);
    case Unary::Tan: return tan(x);
    case Unary::Asin: return asin(x);
    case Unary::Acos: return acos(x);
    case Unary::Atan: return atan(x);
    case Unary::Sinh: return sinh(x);
    case Unary::Cosh: return cosh(x);
    case Unary::Tanh: return tanh(x);
    case Unary::Asinh: return asinh(x);
    case Unary::Acosh: return acosh(x);
    case Unary::Atanh: return atanh(x);
    case Unary::Sigmoid:
    case Unary::Silu: return (op == Unary::Silu ? finite_below : T(1)) * (T(1) / (T(1) + exp(-x)));
    case Unary::Gelu: return finite_below * (T(0.5) * erfc(-x * T(0.70710678118654752440)));
    case Unary::Softplus:
    case Unary::Mish: {
        T softplus = relu + log1p(exp(-fabs(x)));
        return op == Unary::Mish ? finite_below * tanh(softplus) : softplus;
    }
    case Unary::HardSwish: return x <= -3 ? 0 : x >= 3 ? x : x * ((x + 3) / 6);
    }
    return x;
}

// The four operations that reductions and scatters use. NaN wins a minimum and a maximum.
template <class T> __device__ inline T combine(u32 op, T a, T b) {
    if (op == Binary::Add) return a + b;
    if (op == Binary::Mul) return a * b;
    return (op == Binary::Min ? b < a : b > a) || b != b ? b : a;
}

__device__ inline bool is_combination(u32 op) {
    return is_among(op, set_of(Binary::Add, Binary::Mul, Binary::Min, Binary::Max));
}

__device__ inline Bits combine(u32 op, u32 dtype, Bits a, Bits b) {
    if (dtype == DType::F32) return bits_of(combine(op, as_f32(a), as_f32(b)));
    if (dtype == DType::F64) return bits_of(combine(op, as_f64(a), as_f64(b)));
    bool compares_signed = dtype == DType::I64 && (op == Binary::Min || op == Binary::Max);
    return compares_signed ? Bits(combine(op, i64(a), i64(b))) : combine(op, a, b);
}

template <class T> __device__ __noinline__ T float_binary(u32 op, T a, T b) {
    if (op == Binary::Sub) return a - b;
    if (op == Binary::Div) return a / b;
    if (op == Binary::Pow) return pow(a, b);
    if (op == Binary::Atan2) return atan2(a, b);
    T rest = fmod(a, b);
    return op == Binary::Mod && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

__device__ inline Bits integer_unary(u32 op, bool is_signed, Bits x) {
    bool is_negative = is_signed && i64(x) < 0;
    if (op == Unary::Neg || (op == Unary::Abs && is_negative)) return 0 - x;
    if (op == Unary::Sign) return is_negative ? ~0ull : x != 0;
    return op == Unary::Relu && is_negative ? 0 : x;
}

__device__ inline bool divides_by_zero(u32 op, bool is_signed, Bits a, Bits b) {
    if (op == Binary::Pow) return is_signed && i64(b) < 0 && a == 0;
    return b == 0 && is_among(op, set_of(Binary::Div, Binary::Rem, Binary::Mod));
}

__device__ inline Bits integer_power(bool a_is_minus_one, bool b_is_negative, Bits a, Bits b) {
    if (a == 1 || a_is_minus_one) return b & 1 ? a : 1;
    if (b_is_negative) return 0;
    Bits power = 1;
    for (Bits left = min(b, 0xffffffffull); left != 0; left >>= 1, a *= a) power *= left & 1 ? a : 1;
    return power;
}

__device__ __noinline__ Bits integer_binary(u32 op, bool is_signed, Bits a, Bits b) {
    bool a_is_negative = is_signed && i64(a) < 0, b_is_negative = is_signed && i64(b) < 0;
    switch (op) {
    case Binary::Sub: return a - b;
    case Binary::And: return a & b;
    case Binary::Or: return a | b;
    case Binary::Xor: return a ^ b;
    case Binary::ShiftLeft: return b < 64 ? a << b : 0;
    case Binary::ShiftRight: return a_is_negative ? Bits(i64(a) >> min(b, 63ull)) : b < 64 ? a >> b : 0;
    case Binary::Pow: return integer_power(a_is_negative && a == ~0ull, b_is_negative, a, b);
    }
    // Dividing magnitudes makes the smallest integer over -1 wrap.
    Bits quotient = (a_is_negative ? 0 - a : a) / (b_is_negative ? 0 - b : b);
    if (a_is_negative != b_is_negative) quotient = 0 - quotient;
    if (op == Binary::Div) return quotient;
    Bits rest = a - quotient * b;
    return op == Binary::Mod && rest != 0 && a_is_negative != b_is_negative ? rest + b : rest;
}

template <class T> __device__ inline bool compare(u32 op, T a, T b) {
    if (op == Comparison::Equal) return a == b;
    if (op == Comparison::NotEqual) return a != b;
    return op == Comparison::Less ? a < b : a <= b;
}

__device__ inline bool compare(u32 op, u32 dtype, Bits a, Bits b) {
    if (dtype == DType::F32) return compare(op, as_f32(a), as_f32(b));
    if (dtype == DType::F64) return compare(op, as_f64(a), as_f64(b));
    return dtype == DType::I64 ? compare(op, i64(a), i64(b)) : compare(op, a, b);
}
