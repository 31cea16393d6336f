//! The instruction sets that kernels are compiled for, and the choice among them at load.

use std::sync::LazyLock;

use pulp::Simd;

/// The widest vector of any instruction set. Kernels may read and write up to the end of a vector.
pub(super) const VECTOR_BYTES: usize = 64;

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

pub(super) struct Vectors {
    /// The f32 elements of each.
    pub lanes: usize,
    /// How many the processor holds at once.
    pub registers: usize,
}

/// A routine that is written once for all instruction sets.
pub(super) trait Kernel {
    type Arguments;

    /// Returns false if the data cannot be computed with. Implementations are `#[inline(always)]`, so that they
    /// are compiled with the features of their entry point.
    ///
    /// # Safety
    /// The addresses in `arguments` are valid in `frame`, as each kernel describes.
    unsafe fn run<S: Simd>(simd: S, arguments: &Self::Arguments, frame: super::Frame) -> bool;
}

/// A [`Kernel`] compiled for one instruction set, with the same contract.
pub(super) type Entry<Arguments> = unsafe fn(&Arguments, super::Frame) -> bool;

impl Isa {
    pub const PORTABLE: Self = Self(Level::Portable);

    /// The best that this processor has, unless `SPINAL_SIMD` names a lesser one.
    pub fn detect() -> Self {
        match (std::env::var("SPINAL_SIMD").unwrap_or_default().to_lowercase().as_str(), Self::best()) {
            ("portable", _) => Self::PORTABLE,
            #[cfg(target_arch = "x86_64")]
            ("avx2", Self(Level::Avx512)) => Self(Level::Avx2),
            (_, best) => best,
        }
    }

    /// The processor is asked once: under a hypervisor, each question takes microseconds.
    pub fn best() -> Self {
        static BEST: LazyLock<Level> = LazyLock::new(|| {
            #[cfg(target_arch = "x86_64")]
            if pulp::x86::V3::is_available() {
                // Processors older than VBMI2 stall and slow their clock for 512-bit work, which a loop would feel.
                let is_wide = pulp::x86::V4::is_available() && is_x86_feature_detected!("avx512vbmi2");
                return if is_wide { Level::Avx512 } else { Level::Avx2 };
            }
            #[cfg(target_arch = "aarch64")]
            if pulp::aarch64::Neon::is_available() {
                return Level::Neon;
            }
            Level::Portable
        });
        Self(*BEST)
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

    pub(super) fn vectors(self) -> Vectors {
        fn of<S: Simd>() -> Vectors {
            Vectors { lanes: S::F32_LANES, registers: S::REGISTER_COUNT }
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
pub(super) unsafe fn portable<K: Kernel>(arguments: &K::Arguments, frame: super::Frame) -> bool {
    // SAFETY: the caller keeps the kernel's contract.
    unsafe { K::run(pulp::Scalar, arguments, frame) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
unsafe fn avx2<K: Kernel>(arguments: &K::Arguments, frame: super::Frame) -> bool {
    // SAFETY: only handed out once `detect` has found these features; the caller keeps the kernel's contract.
    unsafe { K::run(pulp::x86::V3::new_unchecked(), arguments, frame) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl,bmi1,bmi2,lzcnt,popcnt")]
unsafe fn avx512<K: Kernel>(arguments: &K::Arguments, frame: super::Frame) -> bool {
    // SAFETY: only handed out once `detect` has found these features; the caller keeps the kernel's contract.
    unsafe { K::run(pulp::x86::V4::new_unchecked(), arguments, frame) }
}

#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "neon")]
unsafe fn neon<K: Kernel>(arguments: &K::Arguments, frame: super::Frame) -> bool {
    // SAFETY: only handed out once `detect` has found this feature; the caller keeps the kernel's contract.
    unsafe { K::run(pulp::aarch64::Neon::new_unchecked(), arguments, frame) }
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
