//! The kernels' loops. They are assembly, so that no compiler changes what they count.

use std::arch::asm;

/// The instructions in a turn of `additions` and of `multiplications`: eight of their kind, a subtraction and a branch.
pub const INSTRUCTIONS_IN_A_TURN: u64 = 10;

/// With this multiplier and an odd increment, a linear congruential generator takes every value below a power of two.
const MULTIPLIER: u64 = 6_364_136_223_846_793_005;

/// Additions that hardly depend on each other. `turns` is not zero, here and below.
pub fn additions(turns: u64) {
    // SAFETY: it uses only the registers that it is given.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "2:", ".rept 2", "add {a}, {n}", "add {b}, {n}", "add {c}, {n}", "add {d}, {n}", ".endr", "dec {n}", "jnz 2b",
            n = inout(reg) turns => _, a = inout(reg) 0u64 => _, b = inout(reg) 0u64 => _, c = inout(reg) 0u64 => _, d = inout(reg) 0u64 => _,
            options(nomem, nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "2:", ".rept 2", "add {a}, {a}, {n}", "add {b}, {b}, {n}", "add {c}, {c}, {n}", "add {d}, {d}, {n}", ".endr",
            "subs {n}, {n}, #1", "b.ne 2b",
            n = inout(reg) turns => _, a = inout(reg) 0u64 => _, b = inout(reg) 0u64 => _, c = inout(reg) 0u64 => _, d = inout(reg) 0u64 => _,
            options(nomem, nostack),
        );
    }
}

/// Multiplications that each wait for the last.
pub fn multiplications(turns: u64) {
    // SAFETY: it uses only the registers that it is given.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "2:", ".rept 8", "imul {x}, {m}", ".endr", "dec {n}", "jnz 2b",
            n = inout(reg) turns => _, x = inout(reg) MULTIPLIER => _, m = in(reg) MULTIPLIER, options(nomem, nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "2:", ".rept 8", "mul {x}, {x}, {m}", ".endr", "subs {n}, {n}, #1", "b.ne 2b",
            n = inout(reg) turns => _, x = inout(reg) MULTIPLIER => _, m = in(reg) MULTIPLIER, options(nomem, nostack),
        );
    }
}

/// One branch in each turn goes by the top bit of a random number, which `state` carries from call to call.
pub fn random_branches(turns: u64, state: &mut u64) {
    // SAFETY: it uses only the registers that it is given.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "2:", "imul {x}, {m}", "add {x}, 1", "js 3f", "nop", "3:", "dec {n}", "jnz 2b",
            n = inout(reg) turns => _, x = inout(reg) *state, m = in(reg) MULTIPLIER, options(nomem, nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "2:", "mul {x}, {x}, {m}", "adds {x}, {x}, #1", "b.mi 3f", "nop", "3:", "subs {n}, {n}, #1", "b.ne 2b",
            n = inout(reg) turns => _, x = inout(reg) *state, m = in(reg) MULTIPLIER, options(nomem, nostack),
        );
    }
}

/// The distance between the places that `chase` loads from.
pub const LINE: u64 = 64;

/// One load in each turn, which waits for the last. It goes through all lines of `zeros` in an order that no
/// prefetcher follows, on from `offset`. The size of `zeros` is a power of two.
pub fn chase(turns: u64, zeros: &[u8], offset: &mut u64) {
    assert!(zeros.len().is_power_of_two() && zeros.len() as u64 >= LINE);
    let mask = zeros.len() as u64 - LINE;
    // SAFETY: the mask keeps each load inside `zeros`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "2:", "imul {x}, {m}", "add {x}, {line}", "and {x}, {mask}", "add {x}, [{base} + {x}]", "dec {n}", "jnz 2b",
            n = inout(reg) turns => _, x = inout(reg) *offset, m = in(reg) MULTIPLIER, mask = in(reg) mask,
            base = in(reg) zeros.as_ptr(), line = const LINE, options(readonly, nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "2:", "mul {x}, {x}, {m}", "add {x}, {x}, #{line}", "and {x}, {x}, {mask}", "ldr {zero}, [{base}, {x}]", "add {x}, {x}, {zero}",
            "subs {n}, {n}, #1", "b.ne 2b",
            n = inout(reg) turns => _, x = inout(reg) *offset, m = in(reg) MULTIPLIER, mask = in(reg) mask,
            base = in(reg) zeros.as_ptr(), zero = out(reg) _, line = const LINE, options(readonly, nostack),
        );
    }
}
