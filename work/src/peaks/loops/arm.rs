//! The loops in NEON. Most processors that have SVE make its wider units from those of NEON, and do no more with it.

use super::table::{LINE, Loops};
use std::arch::asm;

pub fn widest() -> Option<Loops> {
    Some(Loops { multiply, flops_in_a_turn: 24 * 2 * 4, sweep, evict })
}

/// Twenty-four sums keep six units with a latency of four cycles busy.
fn multiply(turns: usize) {
    // SAFETY: every arm64 processor has these instructions, and they change only registers that are marked.
    unsafe {
        asm!(
            ".irp sum, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,30,31", "movi v\\sum\\().4s, #0", ".endr",
            "2:",
            ".irp sum, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23", "fmla v\\sum\\().4s, v30.4s, v31.4s", ".endr",
            "subs x0, x0, #1", "b.ne 2b",
            inout("x0") turns => _, clobber_abi("C"), options(nomem, nostack),
        );
    }
}

unsafe fn sweep(streams: [*mut u8; 4], step: usize, turns: usize, stores: usize) {
    macro_rules! storing {
        ($stores:literal) => {
            // SAFETY: every arm64 processor has these instructions, and the caller has checked the memory.
            unsafe {
                asm!(
                    "2:",
                    ".irp stream, 0,1,2,3",
                    "ldp q0, q1, [x\\stream]", "ldp q2, q3, [x\\stream, #32]",
                    concat!(".if \\stream < ", $stores),
                    "stp q0, q1, [x\\stream]", "stp q2, q3, [x\\stream, #32]",
                    ".endif",
                    "add x\\stream, x\\stream, x4",
                    ".endr",
                    "subs x5, x5, #1", "b.ne 2b",
                    inout("x0") streams[0] => _, inout("x1") streams[1] => _, inout("x2") streams[2] => _,
                    inout("x3") streams[3] => _, in("x4") step, inout("x5") turns => _,
                    clobber_abi("C"), options(nostack),
                )
            }
        };
    }
    match stores {
        0 => storing!(0),
        2 => storing!(2),
        _ => storing!(4),
    }
}

fn evict(bytes: &[u8]) {
    for line in bytes.chunks(LINE) {
        // SAFETY: Linux lets programs clean and invalidate their own lines, which changes no value.
        unsafe { asm!("dc civac, {}", in(reg) line.as_ptr(), options(nostack)) }
    }
    // SAFETY: a barrier has no preconditions.
    unsafe { asm!("dsb sy", options(nostack)) }
}
