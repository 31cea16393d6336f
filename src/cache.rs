//! Hints that bring memory near the processor. They read nothing, so any address will do, whoever owns it.

const LINE_BYTES: usize = 64;
/// A function's length is not known. Those of a tick are shorter than this.
const FUNCTION_BYTES: usize = 4096;

/// Asks for a value's own bytes, and not for what it points at.
#[inline]
pub(crate) fn prefetch<T: ?Sized>(value: &T) {
    prefetch_bytes(std::ptr::from_ref(value).cast(), size_of_val(value));
}

/// Asks for functions that warming cannot call, since they change state. Each must be `#[inline(never)]`.
pub(crate) fn prefetch_code(functions: &[*const ()]) {
    functions.iter().for_each(|function| prefetch_bytes(function.cast(), FUNCTION_BYTES));
}

/// Into the second-level cache, which holds code as well as data.
#[inline]
fn prefetch_bytes(start: *const u8, bytes: usize) {
    for line in (start.addr() & !(LINE_BYTES - 1)..start.addr() + bytes).step_by(LINE_BYTES) {
        let _line = start.with_addr(line);
        // SAFETY: a prefetch never faults, and every x86-64 processor has it.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_line.cast());
        }
        // SAFETY: a prefetch never faults, and changes no register.
        #[cfg(target_arch = "aarch64")]
        unsafe {
            std::arch::asm!("prfm pldl2keep, [{}]", in(reg) _line, options(nostack, readonly, preserves_flags));
        }
    }
}
