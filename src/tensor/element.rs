//! The Rust type behind each element type, and conversions among them.

use half::{bf16, f16};

/// A boolean as tensors store it. Any byte is a valid one, unlike Rust's `bool`; all but 0 are true.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub(crate) struct Bool(pub u8);

/// An element, with the conversions of C: integers wrap, and floats truncate towards zero.
/// Where C leaves the result undefined, a float saturates at 64 bits and then wraps, and NaN gives 0.
pub(crate) trait Scalar: bytemuck::Pod + PartialOrd {
    const IS_FLOAT: bool;
    fn to_f64(self) -> f64;
    fn to_i128(self) -> i128;
    fn from_f64(value: f64) -> Self;
    fn from_i128(value: i128) -> Self;

    #[inline(always)]
    fn cast<T: Scalar>(self) -> T {
        // A 64-bit integer would lose digits on its way through a double.
        if Self::IS_FLOAT || (T::IS_FLOAT && size_of::<Self>() < 8) {
            T::from_f64(self.to_f64())
        } else {
            T::from_i128(self.to_i128())
        }
    }

    /// Reads one element from exactly its bytes, at any alignment.
    #[inline(always)]
    fn read(bytes: &[u8]) -> Self {
        bytemuck::pod_read_unaligned(bytes)
    }
}

macro_rules! scalars {
    ($($type:ty: $is_float:literal, |$value:ident| $to_f64:expr, $to_i128:expr, $from_f64:expr, $from_i128:expr;)*) => {$(
        #[allow(clippy::unnecessary_cast)]
        impl Scalar for $type {
            const IS_FLOAT: bool = $is_float;
            #[inline(always)]
            fn to_f64(self) -> f64 { let $value = self; $to_f64 }
            #[inline(always)]
            fn to_i128(self) -> i128 { let $value = self; $to_i128 }
            #[inline(always)]
            fn from_f64($value: f64) -> Self { $from_f64 }
            #[inline(always)]
            fn from_i128($value: i128) -> Self { $from_i128 }
        }
    )*};
}

macro_rules! signed_or_narrow {
    ($($type:ty)*) => { scalars! { $($type: false, |v| v as f64, v as i128, v as i64 as Self, v as Self;)* } };
}

signed_or_narrow!(i8 i16 i32 i64 u8 u16 u32);
scalars! {
    u64: false, |v| v as f64, v as i128, if v < 0.0 { v as i64 as u64 } else { v as u64 }, v as u64;
    Bool: false, |v| u8::from(v.0 != 0).into(), (v.0 != 0).into(), Self((v != 0.0).into()), Self((v != 0).into());
    f16: true, |v| f16::to_f64(v), f16::to_f64(v) as i128, f16::from_f32(v as f32), f16::from_f32(v as f32);
    bf16: true, |v| bf16::to_f64(v), bf16::to_f64(v) as i128, bf16::from_f32(v as f32), bf16::from_f32(v as f32);
    f32: true, |v| v.into(), v as i128, v as f32, v as f32;
    f64: true, |v| v, v as i128, v, v as f64;
}

/// Evaluates `$body` with `$alias` naming the [`Scalar`] of an element type.
macro_rules! with_scalar {
    ($dtype:expr, $alias:ident => $body:expr) => {
        $crate::tensor::with_scalar!(@match $dtype, $alias, $body; Bool $crate::tensor::Bool, I8 i8, I16 i16, I32 i32,
            I64 i64, U8 u8, U16 u16, U32 u32, U64 u64, F16 half::f16, BF16 half::bf16, F32 f32, F64 f64)
    };
    (@match $dtype:expr, $alias:ident, $body:expr; $($variant:ident $type:ty),*) => {
        match $dtype {$(
            $crate::tensor::DType::$variant => {
                type $alias = $type;
                $body
            }
        )*}
    };
}

pub(crate) use with_scalar;
