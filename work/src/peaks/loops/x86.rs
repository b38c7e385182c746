//! The loops in AVX-512, AVX2, AVX or SSE.

use super::table::{LINE, Loops};
use std::arch::asm;

/// The loops for registers called `$register`, of `$bytes` bytes. `$prefix` is `v` from AVX on.
/// `$multiply_add` works on register `\sum`, and `$leave` readies the registers for code without AVX.
/// Twelve sums keep two units with a latency of up to six cycles busy. The registers hold zeros, since
/// whatever they held before might be subnormal, and slow.
macro_rules! loops {
    ($prefix:literal, $register:literal, $bytes:literal, $multiply_add:literal, $leave:literal) => {{
        fn multiply(turns: usize) {
            // SAFETY: `widest` has checked for these instructions, and they change only what a C function may.
            unsafe {
                asm!(
                    ".irp sum, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", concat!($prefix, "movaps xmm\\sum, [rsi]"), ".endr",
                    "2:",
                    ".irp sum, 0,1,2,3,4,5,6,7,8,9,10,11", $multiply_add, ".endr",
                    "dec rdi", "jnz 2b", $leave,
                    inout("rdi") turns => _, in("rsi") &0u128, clobber_abi("C"), options(readonly, nostack),
                );
            }
        }
        unsafe fn sweep(streams: [*mut u8; 4], step: usize, turns: usize, stores: usize) {
            macro_rules! storing {
                ($stores:literal) => {
                    // SAFETY: `widest` has checked for these instructions, and the caller for the memory.
                    unsafe {
                        asm!(
                            "2:",
                            ".set .Lstream, 0",
                            ".irp base, rdi,rsi,rdx,rcx",
                            ".set .Lpart, 0",
                            concat!(".rept 64 / ", $bytes),
                            concat!($prefix, "movaps ", $register, "0, [\\base + rax + .Lpart]"),
                            concat!(".if .Lstream < ", $stores),
                            concat!($prefix, "movaps [\\base + rax + .Lpart], ", $register, "0"),
                            ".endif",
                            concat!(".set .Lpart, .Lpart + ", $bytes),
                            ".endr",
                            ".set .Lstream, .Lstream + 1",
                            ".endr",
                            "add rax, r8", "dec r9", "jnz 2b", $leave,
                            in("rdi") streams[0], in("rsi") streams[1], in("rdx") streams[2], in("rcx") streams[3],
                            inout("rax") 0usize => _, in("r8") step, inout("r9") turns => _,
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
        Loops { multiply, flops_in_a_turn: 12 * 2 * $bytes / 4, sweep, evict }
    }};
}

pub fn widest() -> Option<Loops> {
    Some(if is_x86_feature_detected!("avx512f") {
        loops!("v", "zmm", 64, "vfmadd231ps zmm\\sum, zmm14, zmm15", "vzeroupper")
    } else if is_x86_feature_detected!("fma") {
        loops!("v", "ymm", 32, "vfmadd231ps ymm\\sum, ymm14, ymm15", "vzeroupper")
    } else if is_x86_feature_detected!("avx") {
        loops!("v", "ymm", 32, "vmulps ymm\\sum, ymm\\sum, ymm14; vaddps ymm\\sum, ymm\\sum, ymm15", "vzeroupper")
    } else {
        loops!("", "xmm", 16, "mulps xmm\\sum, xmm14; addps xmm\\sum, xmm15", "")
    })
}

fn evict(bytes: &[u8]) {
    // The plain instruction waits for each line in turn, and takes ten times as long.
    let has_quick_flush = std::arch::x86_64::__cpuid_count(7, 0).ebx & 1 << 23 != 0 && is_x86_feature_detected!("avx2");
    let lines = bytes.as_ptr_range();
    macro_rules! flush {
        ($instruction:literal) => {
            // SAFETY: the processor has the instruction, which changes no value, and each line is in `bytes`.
            unsafe {
                asm!(
                    "2:", concat!($instruction, " [{line}]"), "add {line}, {step}", "cmp {line}, {end}", "jb 2b", "mfence",
                    line = inout(reg) lines.start => _, end = in(reg) lines.end, step = const LINE, options(nostack),
                )
            }
        };
    }
    match bytes {
        [] => (),
        _ if has_quick_flush => flush!("clflushopt"),
        _ => flush!("clflush"),
    }
}
