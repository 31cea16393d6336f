//! The thread's floating-point mode. A tick sets its own, so that the caller's cannot change a result.

use std::arch::asm;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FloatMode {
    /// Denormals are zero, so they cannot slow a network down.
    FlushToZero,
    /// As IEEE 754 has it, which Warp's kernels expect.
    Ieee,
}

/// Puts the caller's mode and exception flags back when dropped.
pub(crate) struct SavedMode(Register);

impl SavedMode {
    #[inline(always)]
    pub fn new() -> Self {
        Self(read())
    }

    /// Both modes round to nearest and mask every exception.
    #[inline(always)]
    pub fn switch_to(&self, mode: FloatMode) {
        write(if mode == FloatMode::FlushToZero { FLUSH_TO_ZERO } else { IEEE });
    }
}

impl Drop for SavedMode {
    #[inline(always)]
    fn drop(&mut self) {
        write(self.0);
    }
}

/// IEEE 754's default mode, for the arithmetic around a tick. It costs one read where the thread is in it already.
pub(crate) struct StandardMode {
    _caller: Option<SavedMode>,
}

impl StandardMode {
    #[inline(always)]
    pub fn enter() -> Self {
        let mode = read();
        let switch = || {
            write(IEEE);
            SavedMode(mode)
        };
        Self { _caller: (mode | EXCEPTION_FLAGS != IEEE).then(switch) }
    }
}

use register::{EXCEPTION_FLAGS, FLUSH_TO_ZERO, IEEE, Register, read, write};

#[cfg(target_arch = "x86_64")]
mod register {
    use super::asm;

    pub type Register = u32;
    /// The exception flags start out raised: raising one costs a pipeline flush on some processors.
    pub const IEEE: Register = 0x1fbf;
    pub const FLUSH_TO_ZERO: Register = IEEE | 0x8040;
    pub const EXCEPTION_FLAGS: Register = 0x3f;

    #[inline(always)]
    pub fn read() -> Register {
        let mut mxcsr = 0;
        // SAFETY: stores four bytes to a local.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mxcsr, options(nostack, preserves_flags)) };
        mxcsr
    }

    #[inline(always)]
    pub fn write(mxcsr: Register) {
        // SAFETY: the value is a valid mode. All arithmetic under it takes its operands from memory and leaves its
        // results there, so the compiler can neither fold it nor move it across this block.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mxcsr, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use super::asm;

    pub type Register = u64;
    pub const IEEE: Register = 0;
    pub const FLUSH_TO_ZERO: Register = 1 << 24;
    /// They have a register of their own.
    pub const EXCEPTION_FLAGS: Register = 0;

    #[inline(always)]
    pub fn read() -> Register {
        let fpcr;
        // SAFETY: reads a register that user code may read.
        unsafe { asm!("mrs {}, fpcr", out(reg) fpcr, options(nostack, preserves_flags)) };
        fpcr
    }

    #[inline(always)]
    pub fn write(fpcr: Register) {
        // SAFETY: the value is a valid mode. All arithmetic under it takes its operands from memory and leaves its
        // results there, so the compiler can neither fold it nor move it across this block.
        unsafe { asm!("msr fpcr, {}", in(reg) fpcr, options(nostack)) };
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[test]
    fn denormals_are_flushed_until_the_mode_is_restored() {
        let halve = black_box::<fn(f32) -> u32>(|number| (number / 2.0).to_bits());
        let saved = SavedMode::new();
        saved.switch_to(FloatMode::FlushToZero);
        assert_eq!(halve(f32::MIN_POSITIVE), 0);
        saved.switch_to(FloatMode::Ieee);
        assert_eq!(halve(f32::MIN_POSITIVE), 1 << 22);
        saved.switch_to(FloatMode::FlushToZero);
        drop(saved);
        assert_eq!(halve(f32::MIN_POSITIVE), 1 << 22);
    }
}
