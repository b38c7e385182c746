//! The loops in AVX-512, AVX2, AVX or SSE.

use super::table::{LINE, Loops};
use std::arch::asm;
use std::arch::x86_64::__cpuid_count;

/// Its bit among the processor's extended features.
const CLFLUSHOPT: u32 = 1 << 23;

/// The loops for registers called `$register`, of `$bytes` bytes. `$prefix` is `v` from AVX on.
/// `$multiply_add` works on register `\sum`, and `$leave` readies the registers for code without AVX.
/// Twelve sums keep two units with a latency of up to six cycles busy. The registers hold zeros, since
/// whatever they held before might be subnormal, and slow.
macro_rules! loops {
    ($prefix:literal, $register:literal, $bytes:literal, $multiply_add:literal, $leave:literal) => {{
        fn multiply(turns: usize) {
            // SAFETY: `supported` has checked for these instructions, and they change only what a C function may.
            unsafe {
                asm!(
                    ".irp sum, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
                    concat!($prefix, "movaps xmm\\sum, [rsi]"), ".endr",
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
                    // SAFETY: `supported` has checked for these instructions, and the caller for the memory.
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
    supported().next()
}

/// From the widest to the narrowest.
fn supported() -> impl Iterator<Item = Loops> {
    let avx512 = loops!("v", "zmm", 64, "vfmadd231ps zmm\\sum, zmm14, zmm15", "vzeroupper");
    let fma = loops!("v", "ymm", 32, "vfmadd231ps ymm\\sum, ymm14, ymm15", "vzeroupper");
    let avx =
        loops!("v", "ymm", 32, "vmulps ymm\\sum, ymm\\sum, ymm14; vaddps ymm\\sum, ymm\\sum, ymm15", "vzeroupper");
    let sse = loops!("", "xmm", 16, "mulps xmm\\sum, xmm14; addps xmm\\sum, xmm15", "");
    let with_support = [
        is_x86_feature_detected!("avx512f").then_some(avx512),
        is_x86_feature_detected!("fma").then_some(fma),
        is_x86_feature_detected!("avx").then_some(avx),
        Some(sse),
    ];
    with_support.into_iter().flatten()
}

fn evict(bytes: &[u8]) {
    // The plain instruction waits for each line in turn, and takes ten times as long.
    #[allow(unused_unsafe, reason = "it is safe only in newer versions of Rust")]
    // SAFETY: a processor with AVX2 has this leaf.
    let has_quick_flush = is_x86_feature_detected!("avx2") && unsafe { __cpuid_count(7, 0) }.ebx & CLFLUSHOPT != 0;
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

#[cfg(test)]
mod tests {
    use super::*;
    use memmap2::MmapMut;
    use procfs::process::{MemoryPageFlags, PageInfo, Process};

    /// The kernel maps a fresh page when it is first read, and gives it memory of its own when it is first written.
    #[test]
    fn each_set_of_instructions_reads_every_stream_and_writes_only_those_that_it_should() {
        const PAGE: usize = 4096;
        for loops in supported() {
            (loops.multiply)(3);
            for stores in [0, 2, 4] {
                let mut memory = MmapMut::map_anon(8 * PAGE).unwrap();
                let _ = memory.advise(memmap2::Advice::NoHugePage);
                let start = memory.as_mut_ptr();
                // Each stream has one page, and an unused one after it.
                let streams = [0, 2, 4, 6].map(|page| start.wrapping_add(page * PAGE));
                // SAFETY: each stream stays in its own page of the map.
                unsafe { (loops.sweep)(streams, LINE, PAGE / LINE, stores) };
                let mut map = Process::myself().unwrap().pagemap().unwrap();
                for page in 0..8 {
                    let PageInfo::MemoryPage(flags) = map.get_info(start.addr() / PAGE + page).unwrap() else {
                        panic!()
                    };
                    let is_stream = page % 2 == 0;
                    assert_eq!(flags.contains(MemoryPageFlags::PRESENT), is_stream);
                    assert_eq!(flags.contains(MemoryPageFlags::MMAP_EXCLUSIVE), is_stream && page / 2 < stores);
                }
            }
        }
    }
}
