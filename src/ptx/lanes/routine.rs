//! Compiles each operation's routine for several instruction sets.

use std::ops::{BitAnd, BitOr, BitXor};

use bytemuck::Pod;

use super::{CHUNK, Machine, Op};

/// Returns false after noting a fault.
///
/// # Safety
/// The operation is one of the machine's program, and this processor has the routine's instructions.
pub(super) type Run = unsafe fn(&mut Machine<'_>, &Op) -> bool;

/// The vector instructions that routines may use. The compiler finds their uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vectors {
    /// Those of every processor of the architecture, such as NEON.
    Baseline,
    Avx2,
    Avx512,
}

/// `routine` captures nothing, and is `#[inline(always)]`.
pub(super) fn compile<F: Fn(&mut Machine<'_>, &Op) -> bool + Copy>(vectors: Vectors, _routine: F) -> Run {
    const { assert!(size_of::<F>() == 0) };
    macro_rules! entry {
        ($($features:literal)?) => {{
            $(#[target_feature(enable = $features)])?
            unsafe fn entry<F: Fn(&mut Machine<'_>, &Op) -> bool>(machine: &mut Machine<'_>, op: &Op) -> bool {
                // SAFETY: an `F` was given, and it has no size and may be copied.
                (unsafe { std::mem::zeroed::<F>() })(machine, op)
            }
            entry::<F>
        }};
    }
    #[cfg(target_arch = "x86_64")]
    match vectors {
        Vectors::Avx512 if is_x86_feature_detected!("avx512vl") && is_x86_feature_detected!("avx512dq") => {
            return entry!("avx512f,avx512vl,avx512dq");
        }
        Vectors::Avx2 if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") => {
            return entry!("avx2,fma");
        }
        _ => {}
    }
    let _ = vectors;
    entry!()
}

/// A bit for each lane that is not zero.
#[inline(always)]
pub(super) fn bits_of(lanes: [u32; CHUNK]) -> u16 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE2. Packing saturates, so only zeros stay zero.
    unsafe {
        use std::arch::x86_64::*;
        let [a, b, c, d]: [__m128i; 4] = bytemuck::cast(lanes);
        let bytes = _mm_packs_epi16(_mm_packs_epi32(a, b), _mm_packs_epi32(c, d));
        !_mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_setzero_si128())) as u16
    }
    #[cfg(not(target_arch = "x86_64"))]
    (0..CHUNK).fold(0, |bits, lane| bits | u16::from(lanes[lane] != 0) << lane)
}

/// What a register holds: `u32` or `u64`.
pub(super) trait Word:
    Pod + Eq + Into<u64> + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self>
{
    const SIGN: Self;
    fn truncate(bits: u64) -> Self;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
}

macro_rules! words {
    ($($type:ty)*) => {$(
        impl Word for $type {
            const SIGN: Self = 1 << (Self::BITS - 1);

            #[inline(always)]
            fn truncate(bits: u64) -> Self {
                bits as Self
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }
        }
    )*};
}
words!(u32 u64);

/// All ones in the lanes of `bits`. From a table, since the compiler would test the bits one at a time.
#[inline(always)]
fn spread<T: Word>(bits: u16) -> [T; CHUNK] {
    static LANES: [[i8; 8]; 256] = {
        let (mut table, mut nth) = ([[0; 8]; 256], 0);
        while nth < 256 * 8 {
            table[nth / 8][nth % 8] = -(((nth / 8) >> (nth % 8) & 1) as i8);
            nth += 1;
        }
        table
    };
    let (halves, mut lanes) =
        ([&LANES[usize::from(bits & 0xff)], &LANES[usize::from(bits >> 8)]], [T::zeroed(); CHUNK]);
    for lane in 0..CHUNK {
        lanes[lane] = T::truncate(i64::from(halves[lane / 8][lane % 8]) as u64);
    }
    lanes
}

/// Whether `word` is not zero for any lane of `bits`.
#[inline(always)]
pub(super) fn any<T: Word>(bits: u16, word: impl Fn(usize) -> T) -> bool {
    let mut all = T::zeroed();
    if bits == u16::MAX {
        for lane in 0..CHUNK {
            all = all | word(lane);
        }
    } else {
        for (lane, mask) in spread::<T>(bits).into_iter().enumerate() {
            all = all | word(lane) & mask;
        }
    }
    all != T::zeroed()
}

/// `new` in the lanes of `bits`, and `old` in the others.
#[inline(always)]
pub(super) fn blend<T: Word>(bits: u16, new: [T; CHUNK], mut old: [T; CHUNK]) -> [T; CHUNK] {
    let masks = spread::<T>(bits);
    for lane in 0..CHUNK {
        old[lane] = old[lane] ^ (old[lane] ^ new[lane]) & masks[lane];
    }
    old
}

/// The positions of the bits that are set.
#[inline(always)]
pub(super) fn set_bits(bits: impl Into<u32>) -> impl Iterator<Item = usize> {
    let mut bits: u32 = bits.into();
    std::iter::from_fn(move || {
        let position = (bits != 0).then_some(bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(position)
    })
}
