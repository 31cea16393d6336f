//! The instruction sets that kernels are compiled for, and the choice among them at load.

use std::ops::Range;
use std::sync::LazyLock;

use super::memory::Frame;
use super::vector::Vector;
use crate::ptx::Vectors;

/// From this many multiplications in a tick, 512-bit vectors win even where they slow the clock.
#[cfg(target_arch = "x86_64")]
const HEAVY_WORK: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Isa(Level);

/// Private, so that an [`Isa`] only exists for a level that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

/// A routine that is written once for all instruction sets.
pub(super) trait Kernel {
    type Arguments;

    /// Computes some of its items. Returns false if the data cannot be computed with. Implementations are
    /// `#[inline(always)]`, so that they are compiled with the features of their entry point.
    ///
    /// # Safety
    /// The addresses in `arguments` are valid in `frame`, as each kernel describes, and the items are its own.
    unsafe fn run<S: Vector>(simd: S, arguments: &Self::Arguments, frame: &Frame, items: Range<usize>) -> bool;
}

/// A [`Kernel`] compiled for one instruction set, with the same contract.
pub(super) type Entry<Arguments> = unsafe fn(&Arguments, &Frame, Range<usize>) -> bool;

impl Isa {
    pub const PORTABLE: Self = Self(Level::Portable);

    /// The best for a tick of so many multiplications, unless `SPINAL_SIMD` names another that this processor has.
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub fn detect(multiplications: usize) -> Self {
        match (std::env::var("SPINAL_SIMD").unwrap_or_default().to_lowercase().as_str(), Self::widest()) {
            ("portable", _) => Self::PORTABLE,
            #[cfg(target_arch = "x86_64")]
            (asked, Self(Level::Avx512)) if asked != "avx512" => {
                // Processors older than VBMI2 stall and slow their clock for 512-bit work, which a light tick would feel.
                let is_worth_it = multiplications >= HEAVY_WORK || is_x86_feature_detected!("avx512vbmi2");
                Self(if is_worth_it && asked != "avx2" { Level::Avx512 } else { Level::Avx2 })
            }
            (_, widest) => widest,
        }
    }

    /// The processor is asked once: under a hypervisor, each question takes microseconds.
    pub fn widest() -> Self {
        static WIDEST: LazyLock<Level> = LazyLock::new(|| {
            #[cfg(target_arch = "x86_64")]
            if pulp::x86::V3::is_available() && is_x86_feature_detected!("f16c") {
                return if pulp::x86::V4::is_available() { Level::Avx512 } else { Level::Avx2 };
            }
            #[cfg(target_arch = "aarch64")]
            if pulp::aarch64::Neon::is_available() {
                return Level::Neon;
            }
            Level::Portable
        });
        Self(*WIDEST)
    }

    #[cfg(test)]
    pub fn available() -> Vec<Self> {
        let mut all = vec![Self::PORTABLE, Self::widest()];
        #[cfg(target_arch = "x86_64")]
        all.extend((Self::widest().0 == Level::Avx512).then_some(Self(Level::Avx2)));
        all.dedup();
        all
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            Level::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => "AVX2+FMA",
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => "AVX-512",
            #[cfg(target_arch = "aarch64")]
            Level::Neon => "NEON",
        }
    }

    pub(super) fn for_lanes(self) -> Vectors {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => Vectors::Avx2,
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => Vectors::Avx512,
            _ => Vectors::Baseline,
        }
    }

    /// The f32 elements of a vector.
    pub(super) fn lanes(self) -> usize {
        self.sizes()[0]
    }

    pub(super) fn tile_vectors(self) -> usize {
        self.sizes()[1]
    }

    fn sizes(self) -> [usize; 2] {
        fn of<S: Vector>() -> [usize; 2] {
            [S::F32_LANES, S::TILE_VECTORS]
        }
        match self.0 {
            Level::Portable => of::<pulp::Scalar>(),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => of::<pulp::x86::V3>(),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => of::<pulp::x86::V4>(),
            #[cfg(target_arch = "aarch64")]
            Level::Neon => of::<pulp::aarch64::Neon>(),
        }
    }

    pub(super) fn entry<K: Kernel>(self) -> Entry<K::Arguments> {
        match self.0 {
            Level::Portable => portable::<K>,
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => avx2::<K>,
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => avx512::<K>,
            #[cfg(target_arch = "aarch64")]
            Level::Neon => neon::<K>,
        }
    }
}

/// The entry point of a kernel that has no use for vectors.
pub(super) unsafe fn portable<K: Kernel>(arguments: &K::Arguments, frame: &Frame, items: Range<usize>) -> bool {
    // SAFETY: the caller keeps the kernel's contract.
    unsafe { K::run(pulp::Scalar, arguments, frame, items) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,lzcnt,popcnt")]
unsafe fn avx2<K: Kernel>(arguments: &K::Arguments, frame: &Frame, items: Range<usize>) -> bool {
    // SAFETY: only handed out once `widest` has found these features; the caller keeps the kernel's contract.
    unsafe { K::run(pulp::x86::V3::new_unchecked(), arguments, frame, items) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,bmi1,bmi2,lzcnt,popcnt")]
unsafe fn avx512<K: Kernel>(arguments: &K::Arguments, frame: &Frame, items: Range<usize>) -> bool {
    // SAFETY: only handed out once `widest` has found these features; the caller keeps the kernel's contract.
    unsafe { K::run(pulp::x86::V4::new_unchecked(), arguments, frame, items) }
}

#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "neon")]
unsafe fn neon<K: Kernel>(arguments: &K::Arguments, frame: &Frame, items: Range<usize>) -> bool {
    // SAFETY: only handed out once `widest` has found this feature; the caller keeps the kernel's contract.
    unsafe { K::run(pulp::aarch64::Neon::new_unchecked(), arguments, frame, items) }
}
