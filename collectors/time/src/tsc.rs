//! The x86 time-stamp counter, scaled to the monotonic clock.
//!
//! The clock crates read the counter with no fence, so that the CPU can move the read into the work
//! being timed, and some calibrate for 200 ms at start-up.

use crate::system::monotonic;
use std::sync::LazyLock;

#[derive(Clone, Copy)]
pub struct Tsc {
    /// Nanoseconds in one tick, times 2^64. So a counter slower than 1 GHz is not used.
    rate: u64,
    /// Added to scaled ticks, it gives the monotonic clock.
    offset: u64,
}

impl Tsc {
    /// `None` where the counter cannot be trusted.
    pub fn get() -> Option<Self> {
        static TSC: LazyLock<Option<Tsc>> = LazyLock::new(|| {
            let read = |path| std::fs::read_to_string(path).unwrap_or_default();
            let sources = read("/sys/devices/system/clocksource/clocksource0/available_clocksource");
            (cfg!(target_arch = "x86_64") && is_reliable(&read("/proc/cpuinfo"), &sources)).then(Tsc::calibrate)?
        });
        *TSC
    }

    fn calibrate() -> Option<Self> {
        const SPAN_NS: u64 = 2_000_000;
        // The tightest of several brackets, so that an interrupt spoils none.
        let pair = || {
            let bracket = |_| (ticks::<false>(), monotonic(), ticks::<false>());
            let (before, now, after) =
                (0..16).map(bracket).min_by_key(|(before, _, after)| after.wrapping_sub(*before))?;
            Some((before.midpoint(after), now, after.checked_sub(before)?))
        };
        let first = pair()?;
        while monotonic() - first.1 < SPAN_NS {}
        let last = pair()?;
        let span = last.0.checked_sub(first.0)?;
        // Each end is off by at most half its bracket. Refuse what might be off by a twentieth of a percent.
        if (first.2 + last.2) / 2 >= span / 2000 {
            return None;
        }
        let unshifted =
            Self { rate: ((u128::from(last.1 - first.1) << 64) / u128::from(span)).try_into().ok()?, offset: 0 };
        Some(Self { offset: last.1.wrapping_sub(unshifted.nanoseconds(last.0)), ..unshifted })
    }

    #[inline]
    fn nanoseconds(&self, ticks: u64) -> u64 {
        (((u128::from(ticks) * u128::from(self.rate)) >> 64) as u64).wrapping_add(self.offset)
    }

    /// No later instruction begins before this read.
    #[inline]
    pub fn before_work(&self) -> u64 {
        self.nanoseconds(ticks::<true>())
    }

    /// Every earlier instruction has finished before this read.
    #[inline]
    pub fn after_work(&self) -> u64 {
        self.nanoseconds(ticks::<false>())
    }
}

/// The kernel takes `tsc` off its list of clock sources when it finds the cores out of step.
fn is_reliable(cpuinfo: &str, sources: &str) -> bool {
    let has = |text: &str, word| text.split_whitespace().any(|known| known == word);
    has(cpuinfo, "constant_tsc") && has(cpuinfo, "nonstop_tsc") && has(sources, "tsc")
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn ticks<const BEFORE_WORK: bool>() -> u64 {
    use std::arch::x86_64::{_mm_lfence, _rdtsc};
    // SAFETY: every x86-64 CPU has both instructions.
    unsafe {
        if !BEFORE_WORK {
            _mm_lfence();
        }
        let ticks = _rdtsc();
        if BEFORE_WORK {
            _mm_lfence();
        }
        ticks
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn ticks<const BEFORE_WORK: bool>() -> u64 {
    monotonic()
}

#[test]
fn a_counter_that_drifts_stops_or_was_dropped_by_the_kernel_is_not_used() {
    assert!(is_reliable("flags : tsc constant_tsc nonstop_tsc", "kvm-clock tsc"));
    assert!(!is_reliable("flags : tsc nonstop_tsc", "tsc"));
    assert!(!is_reliable("flags : tsc constant_tsc", "tsc"));
    assert!(!is_reliable("flags : tsc constant_tsc nonstop_tsc", "hpet tsc-early"));
}
