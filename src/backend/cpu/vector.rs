//! What kernels need of an instruction set, beyond what `pulp` has.

use pulp::Simd;

/// The widest vector of any instruction set. Kernels may read up to the end of a vector.
pub(super) const VECTOR_BYTES: usize = 64;

/// Each `unsafe` method needs as many readable elements at its address as a vector of f32 has lanes.
pub(super) trait Vector: Simd {
    /// The vectors across a tile of a product: six rows of them leave registers for the operands.
    const TILE_VECTORS: usize = if Self::REGISTER_COUNT >= 32 { 4 } else { 2 };

    /// Runs `work` as a function of its own, with this instruction set. `work` must be `#[inline(always)]`.
    fn outlined<R>(self, work: impl FnOnce() -> R) -> R;

    /// The larger of the two, or NaN if `x` is.
    fn at_least(self, x: Self::f32s, bound: Self::f32s) -> Self::f32s;
    fn at_most(self, x: Self::f32s, bound: Self::f32s) -> Self::f32s;

    unsafe fn load_i8(self, address: *const i8) -> Self::f32s;
    unsafe fn load_i16(self, address: *const i16) -> Self::f32s;
    unsafe fn load_f16(self, address: *const u16) -> Self::f32s;
    unsafe fn load_bf16(self, address: *const u16) -> Self::f32s;

    /// Stores up to `count` lanes, and no more need be writable.
    #[inline(always)]
    unsafe fn store_first(self, address: *mut f32, count: usize, vector: Self::f32s) {
        // SAFETY: the caller's promise.
        unsafe {
            if count >= Self::F32_LANES {
                store::<Self>(address, vector);
            } else {
                self.partial_store_f32s(std::slice::from_raw_parts_mut(address, count), vector);
            }
        }
    }

    /// Loads up to `count` lanes, and no more need be readable. The others are zero.
    #[inline(always)]
    unsafe fn load_first(self, address: *const f32, count: usize) -> Self::f32s {
        // SAFETY: the caller's promise.
        unsafe {
            if count >= Self::F32_LANES {
                load::<Self>(address)
            } else {
                self.partial_load_f32s(std::slice::from_raw_parts(address, count))
            }
        }
    }

    /// The first `count` lanes of `vector`, and then those of `rest`.
    #[inline(always)]
    fn first_or(self, count: usize, vector: Self::f32s, rest: Self::f32s) -> Self::f32s {
        const LANES: [f32; 16] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        // SAFETY: no vector has more lanes.
        let lanes = unsafe { load::<Self>(LANES.as_ptr()) };
        self.select_f32s(self.less_than_f32s(lanes, self.splat_f32s(count as u32 as f32)), vector, rest)
    }
}

/// # Safety
/// A whole vector at `address` is readable.
#[inline(always)]
pub(super) unsafe fn load<S: Simd>(address: *const f32) -> S::f32s {
    // SAFETY: the caller's promise.
    unsafe { address.cast::<S::f32s>().read_unaligned() }
}

/// # Safety
/// A whole vector at `address` is writable.
#[inline(always)]
pub(super) unsafe fn store<S: Simd>(address: *mut f32, vector: S::f32s) {
    // SAFETY: the caller's promise.
    unsafe { address.cast::<S::f32s>().write_unaligned(vector) }
}

/// Asks for a line in the first-level cache. Any address will do.
#[inline(always)]
pub(super) fn prefetch_near(address: *const u8) {
    // SAFETY: a prefetch cannot fault.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
}

/// Asks for a line in the second-level cache. Any address will do.
#[inline(always)]
pub(super) fn prefetch(address: *const u8) {
    // SAFETY: a prefetch cannot fault.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
    }
}

macro_rules! implement {
    ($simd:ty $(, $features:literal)? {
        $($bound:ident |$x:ident, $limit:ident| $bounded:expr;)*
        => $($load:ident |$address:ident: $element:ty| $loaded:expr;)*
    }) => {
        // SAFETY, in each method: a value of the type proves that the processor has its instructions.
        #[allow(unused_unsafe, clippy::undocumented_unsafe_blocks)]
        impl Vector for $simd {
            #[inline(always)]
            fn outlined<R>(self, work: impl FnOnce() -> R) -> R {
                $(#[target_feature(enable = $features)])?
                #[inline(never)]
                unsafe fn call<R>(work: impl FnOnce() -> R) -> R {
                    work()
                }
                unsafe { call(work) }
            }
            $(
                #[inline(always)]
                fn $bound(self, x: Self::f32s, bound: Self::f32s) -> Self::f32s {
                    let ($x, $limit) = (bytemuck::cast(x), bytemuck::cast(bound));
                    bytemuck::cast(unsafe { $bounded })
                }
            )*
            $(
                #[inline(always)]
                unsafe fn $load(self, $address: *const $element) -> Self::f32s {
                    bytemuck::cast(unsafe { $loaded })
                }
            )*
        }
    };
}

implement!(pulp::Scalar {
    at_least |x, bound| std::hint::select_unpredictable::<f32>(f32::lt(&x, &bound), bound, x);
    at_most |x, bound| std::hint::select_unpredictable::<f32>(f32::gt(&x, &bound), bound, x);
    =>
    load_i8 |at: i8| f32::from(*at);
    load_i16 |at: i16| f32::from(*at);
    load_f16 |at: u16| half::f16::from_bits(*at).to_f32_const();
    load_bf16 |at: u16| u32::from(*at) << 16;
});

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::Vector;

    // Given a NaN, these minimums and maximums return their second operand.
    implement!(pulp::x86::V3, "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt" {
        at_least |x, bound| _mm256_max_ps(bound, x);
        at_most |x, bound| _mm256_min_ps(bound, x);
        =>
        load_i8 |at: i8| _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(at.cast())));
        load_i16 |at: i16| _mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(_mm_loadu_si128(at.cast())));
        load_f16 |at: u16| _mm256_cvtph_ps(_mm_loadu_si128(at.cast()));
        load_bf16 |at: u16| _mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(at.cast())));
    });

    implement!(pulp::x86::V4, "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,bmi1,bmi2,lzcnt,popcnt" {
        at_least |x, bound| _mm512_max_ps(bound, x);
        at_most |x, bound| _mm512_min_ps(bound, x);
        =>
        load_i8 |at: i8| _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(at.cast())));
        load_i16 |at: i16| _mm512_cvtepi32_ps(_mm512_cvtepi16_epi32(_mm256_loadu_si256(at.cast())));
        load_f16 |at: u16| _mm512_cvtph_ps(_mm256_loadu_si256(at.cast()));
        load_bf16 |at: u16| _mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(at.cast())));
    });
}

#[cfg(target_arch = "aarch64")]
mod neon {
    use std::arch::aarch64::*;

    use super::Vector;

    implement!(pulp::aarch64::Neon, "neon" {
        at_least |x, bound| vmaxq_f32(x, bound);
        at_most |x, bound| vminq_f32(x, bound);
        =>
        load_i8 |at: i8| {
            let bytes = vcreate_s8(at.cast::<u32>().read_unaligned().into());
            vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(bytes))))
        };
        load_i16 |at: i16| vcvtq_f32_s32(vmovl_s16(vld1_s16(at)));
        load_f16 |at: u16| {
            let wide: float32x4_t;
            std::arch::asm!(
                "fcvtl {:v}.4s, {:v}.4h", lateout(vreg) wide, in(vreg) vld1_u16(at), options(pure, nomem, nostack)
            );
            wide
        };
        load_bf16 |at: u16| vshll_n_u16::<16>(vld1_u16(at));
    });
}
