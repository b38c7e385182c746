//! The loops that are timed, in the widest vectors that this processor has.
//!
//! They are in assembly so that they are the same in every build. From intrinsics, a debug build of a user's program
//! would measure a hundredth of the peak, and store that.

/// The bytes that one turn of a sweep takes from each of its four streams.
pub const LINE: usize = 64;

/// Reads a line from each of four addresses, writes it back to the first `stores` of them, and moves them all on by
/// `step` bytes, `turns` times. `stores` is 0, 2 or 4.
///
/// # Safety
/// Each line that this reaches is aligned, and is the caller's to write. `turns` is above zero.
type Sweep = unsafe fn(streams: [*mut u8; 4], step: usize, turns: usize, stores: usize);

/// The loops for one set of instructions.
#[derive(Clone, Copy)]
pub struct Loops {
    /// Makes this many turns, above zero, of independent multiply-adds.
    pub multiply: fn(turns: usize),
    pub flops_in_a_turn: u64,
    pub sweep: Sweep,
    /// Takes these bytes out of every cache.
    pub evict: fn(bytes: &[u8]),
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub fn widest() -> Option<Loops> {
    None
}

#[cfg(target_arch = "aarch64")]
pub use arm::widest;
#[cfg(target_arch = "x86_64")]
pub use x86::widest;

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::{LINE, Loops};
    use std::arch::asm;

    /// The loops for registers called `$register`, of `$bytes` bytes. `$multiply_add` works on register `\sum`.
    /// Twelve sums keep two units with a latency of up to six cycles busy. The registers hold zeros, since
    /// whatever they held before might be subnormal, and slow.
    macro_rules! loops {
        ($register:literal, $bytes:literal, $clear:literal, $move:literal, $multiply_add:literal, $leave:literal) => {{
            fn multiply(turns: usize) {
                // SAFETY: `widest` has checked for these instructions, and they change only what a C function may.
                unsafe {
                    asm!(
                        ".irp sum, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", $clear, ".endr",
                        "2:",
                        ".irp sum, 0,1,2,3,4,5,6,7,8,9,10,11", $multiply_add, ".endr",
                        "dec rdi", "jnz 2b", $leave,
                        inout("rdi") turns => _, clobber_abi("C"), options(nomem, nostack),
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
                                concat!($move, " ", $register, "0, [\\base + rax + .Lpart]"),
                                concat!(".if .Lstream < ", $stores),
                                concat!($move, " [\\base + rax + .Lpart], ", $register, "0"),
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

    #[rustfmt::skip]
    pub fn widest() -> Option<Loops> {
        Some(if is_x86_feature_detected!("avx512f") {
            loops!("zmm", 64, "vxorps xmm\\sum, xmm\\sum, xmm\\sum", "vmovaps", "vfmadd231ps zmm\\sum, zmm14, zmm15", "vzeroupper")
        } else if is_x86_feature_detected!("fma") {
            loops!("ymm", 32, "vxorps xmm\\sum, xmm\\sum, xmm\\sum", "vmovaps", "vfmadd231ps ymm\\sum, ymm14, ymm15", "vzeroupper")
        } else if is_x86_feature_detected!("avx") {
            loops!("ymm", 32, "vxorps xmm\\sum, xmm\\sum, xmm\\sum", "vmovaps", "vmulps ymm\\sum, ymm\\sum, ymm14; vaddps ymm\\sum, ymm\\sum, ymm15", "vzeroupper")
        } else {
            loops!("xmm", 16, "xorps xmm\\sum, xmm\\sum", "movaps", "mulps xmm\\sum, xmm14; addps xmm\\sum, xmm15", "")
        })
    }

    fn evict(bytes: &[u8]) {
        // The plain instruction waits for each line in turn, and takes ten times as long.
        let has_quick_flush =
            std::arch::x86_64::__cpuid_count(7, 0).ebx & 1 << 23 != 0 && is_x86_feature_detected!("avx2");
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
}

/// NEON. No processor so far does more with SVE, whose wider units are made from those of NEON, except Fujitsu's A64FX.
#[cfg(target_arch = "aarch64")]
mod arm {
    use super::{LINE, Loops};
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
}
