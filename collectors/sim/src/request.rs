//! Valgrind's client requests: a sequence of instructions that does nothing on a real CPU.

const CALLGRIND: usize = (b'C' as usize) << 24 | (b'T' as usize) << 16;
const RUNNING_ON_VALGRIND: usize = 0x1001;
const DUMP_STATS_AT: usize = CALLGRIND + 3;
const START_INSTRUMENTATION: usize = CALLGRIND + 4;

fn request(code: usize, argument: usize) -> usize {
    let arguments = [code, argument, 0, 0, 0, 0];
    let mut result = 0;
    // SAFETY: the rotations add up to whole turns, so no register but the result changes.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") arguments.as_ptr(), inout("rdx") result, options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61", "orr x10, x10, x10",
            in("x4") arguments.as_ptr(), inout("x3") result, options(nostack),
        );
    }
    result
}

pub fn is_under_valgrind() -> bool {
    request(RUNNING_ON_VALGRIND, 0) != 0
}

pub fn start_counting() {
    request(START_INSTRUMENTATION, 0);
}

/// Appends the counts since the last dump to callgrind's file, under this label, and zeroes them.
pub fn dump(label: u64) {
    // Sixteen hexadecimal digits, so that every dump costs the same.
    let mut text = [0; 17];
    for (at, digit) in text[..16].iter_mut().enumerate() {
        *digit = b"0123456789abcdef"[(label >> (60 - 4 * at)) as usize & 15];
    }
    request(DUMP_STATS_AT, text.as_ptr().expose_provenance());
}
