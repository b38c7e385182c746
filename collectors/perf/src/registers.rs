//! The instructions that read a hardware counter, and the clock that the kernel's times come from.

/// Beyond this index, arm64 has counters that `counter` cannot read.
pub const MOST_COUNTERS: u32 = if cfg!(target_arch = "aarch64") { 32 } else { u32::MAX };

#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn counter(counter: u32) -> u64 {
    let (low, high): (u32, u32);
    // SAFETY: the page says that this thread may read this counter.
    unsafe {
        std::arch::asm!("lfence", "rdpmc", in("ecx") counter, out("eax") low, out("edx") high, options(nostack, preserves_flags))
    };
    u64::from(high) << 32 | u64::from(low)
}

#[cfg(target_arch = "aarch64")]
#[inline(always)]
pub fn counter(counter: u32) -> u64 {
    let value: u64;
    // The register is part of the instruction, so this jumps into a table of reads. Index 31 is the cycle counter.
    // SAFETY: the page says that this thread may read this counter, and the index stays inside the table.
    unsafe {
        std::arch::asm!(
            "adr {entry}, 2f",
            "add {entry}, {entry}, {index:w}, uxtw #3",
            "isb",
            "br {entry}",
            "2:",
            ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30",
            "mrs {value}, pmevcntr\\n\\()_el0",
            "b 3f",
            ".endr",
            "mrs {value}, pmccntr_el0",
            "3:",
            entry = out(reg) _,
            index = in(reg) counter & 31,
            value = out(reg) value,
            options(nostack, preserves_flags),
        );
    }
    value
}

#[inline(always)]
pub fn clock() -> u64 {
    let ticks;
    // SAFETY: the page says that user space may read this clock.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        {
            ticks = std::arch::x86_64::_rdtsc();
        }
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nostack, preserves_flags));
    }
    ticks
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("the perf collector supports x86-64 and arm64");
