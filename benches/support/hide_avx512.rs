//! Holds the peers to AVX2. ONNX Runtime has no switch for that, so the processor's own answers are changed: Linux
//! can make `cpuid` fault, and the handler answers in its place.

use std::arch::x86_64::__cpuid_count;

use libc::{REG_RAX, REG_RBX, REG_RCX, REG_RDX, REG_RIP};

const ARCH_SET_CPUID: i32 = 0x1012;

/// For this thread, and those that it starts.
pub fn start() {
    // SAFETY: the handler has the type that SA_SIGINFO asks for.
    unsafe {
        let action = libc::sigaction {
            sa_sigaction: answer as *const () as usize,
            sa_flags: libc::SA_SIGINFO,
            ..std::mem::zeroed()
        };
        libc::sigaction(libc::SIGSEGV, &action, std::ptr::null_mut());
        assert_eq!(
            libc::syscall(libc::SYS_arch_prctl, ARCH_SET_CPUID, 0),
            0,
            "this processor cannot hide its features"
        );
    }
}

unsafe extern "C" fn answer(_: i32, _: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    // SAFETY: the kernel passes the interrupted thread's registers.
    unsafe {
        let registers = &mut (*context).uc_mcontext.gregs;
        if (registers[REG_RIP as usize] as *const [u8; 2]).read() != [0x0f, 0xa2] {
            libc::abort();
        }
        let leaf = (registers[REG_RAX as usize] as u32, registers[REG_RCX as usize] as u32);
        libc::syscall(libc::SYS_arch_prctl, ARCH_SET_CPUID, 1);
        let real = __cpuid_count(leaf.0, leaf.1);
        libc::syscall(libc::SYS_arch_prctl, ARCH_SET_CPUID, 0);
        // The bits of AVX-512, AVX10 and AMX.
        let hidden: [u32; 4] = match leaf {
            (7, 0) => [0, 0xdc23_0000, 0x0000_5842, 0x03c0_010c],
            (7, 1) => [0x0020_0020, 0, 0, 0x0008_0000],
            _ => [0; 4],
        };
        for (nth, register) in [REG_RAX, REG_RBX, REG_RCX, REG_RDX].into_iter().enumerate() {
            registers[register as usize] = ([real.eax, real.ebx, real.ecx, real.edx][nth] & !hidden[nth]).into();
        }
        registers[REG_RIP as usize] += 2;
    }
}
