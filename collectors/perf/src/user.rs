//! Reading the calling thread's hardware counters with no system call: `rdpmc` on x86-64, `mrs` on arm64.

use crate::group::{HEAD, Lane, PassPlan};
use crate::kernel::Kernel;
use opmeter_sdk::Slot;
use perf_event_open_sys::bindings::perf_event_mmap_page;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};
use std::time::Instant;

/// Beyond this index, arm64 has counters that `register` cannot read.
const MOST_COUNTERS: u32 = if cfg!(target_arch = "aarch64") { 32 } else { u32::MAX };

/// The page that the kernel keeps up to date for one event.
struct Page {
    at: *const perf_event_mmap_page,
    slot: usize,
    /// The page's sequence number when the fields below were copied. It changes whenever they do.
    sequence: u32,
    counter: u32,
    offset: u64,
    /// How many of a register's 64 bits the counter does not have.
    spare_bits: u32,
}

fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

macro_rules! field {
    ($page:expr, $($field:tt)+) => {
        // SAFETY: the page is mapped for as long as the `Page` lives, and only the kernel writes it.
        unsafe { (&raw const (*$page.at).$($field)+).read_volatile() }
    };
}

impl Page {
    fn map(descriptor: i32, slot: usize) -> Option<Self> {
        // SAFETY: a new, read-only mapping disturbs nothing.
        let at =
            unsafe { libc::mmap(std::ptr::null_mut(), page_size(), libc::PROT_READ, libc::MAP_SHARED, descriptor, 0) };
        (at != libc::MAP_FAILED).then(|| Self {
            at: at.cast(),
            slot,
            sequence: 0,
            counter: 0,
            offset: 0,
            spare_bits: 0,
        })
    }

    /// Copies the page, and returns the times enabled and running. `None` while the event has no counter.
    fn refresh(&mut self) -> Option<[u64; 2]> {
        const CAP_USER_RDPMC: u64 = 1 << 2;
        let sequence = field!(self, lock);
        compiler_fence(SeqCst);
        // The capability can be set while the index is zero, and the page is then stale.
        let counter = field!(self, index)
            .checked_sub(1)
            .filter(|_| field!(self, __bindgen_anon_1.capabilities) & CAP_USER_RDPMC != 0)?;
        let (offset, width) = (field!(self, offset), field!(self, pmc_width));
        let times = [field!(self, time_enabled), field!(self, time_running)];
        compiler_fence(SeqCst);
        (field!(self, lock) == sequence && counter < MOST_COUNTERS).then(|| {
            (self.sequence, self.counter, self.offset, self.spare_bits) =
                (sequence, counter, offset as u64, 64 - u32::from(width).clamp(1, 64));
            times
        })
    }

    /// `None` when the page has changed since it was copied.
    #[inline(always)]
    fn count(&self) -> Option<u64> {
        // Checked before as well: a counter that is no longer ours may trap.
        if field!(self, lock) != self.sequence {
            return None;
        }
        let raw = register(self.counter);
        (field!(self, lock) == self.sequence).then(|| extend(raw, self.spare_bits).wrapping_add(self.offset))
    }
}

#[inline(always)]
fn extend(raw: u64, spare_bits: u32) -> u64 {
    ((raw.wrapping_shl(spare_bits) as i64).wrapping_shr(spare_bits)) as u64
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made.
        unsafe { libc::munmap(self.at.cast_mut().cast(), page_size()) };
    }
}

/// The pages of one group.
pub struct Pages {
    pages: Vec<Page>,
    coverage: (usize, usize),
    /// As of the last change to the pages. Since then, both have grown alike.
    times: [u64; 2],
}

impl Pages {
    /// `None` unless every event can be read this way, and at less cost: some hypervisors trap the instruction.
    pub fn map_if_cheaper(kernel: &Kernel, group: &[i32], lane: &Lane, plan: &PassPlan) -> Option<Self> {
        let map = |(&descriptor, &event): (&i32, &usize)| Page::map(descriptor, plan.slots[event]);
        let mut own = Self {
            pages: group.iter().zip(&lane.events).map(map).collect::<Option<_>>()?,
            coverage: plan.coverage?,
            times: [0; 2],
        };
        (0..3).find_map(|_| own.refresh())?;
        let least_time = |read: &mut dyn FnMut()| {
            let time = |_| {
                let began = Instant::now();
                (0..4).for_each(|_| read());
                began.elapsed()
            };
            (0..4).map(time).min()
        };
        let from_pages = least_time(&mut || own.pages.iter().for_each(|page| _ = std::hint::black_box(page.count())));
        let mut words = vec![0; HEAD + group.len()];
        (from_pages < least_time(&mut || _ = kernel.read(group[0], &mut words))).then_some(own)
    }

    #[cold]
    fn refresh(&mut self) -> Option<()> {
        // The leader comes last, so its times stand.
        self.pages.iter_mut().rev().try_for_each(|page| page.refresh().map(|times| self.times = times))
    }

    /// False when a page has changed.
    #[inline(always)]
    pub fn read(&self, slots: &mut [Slot]) -> bool {
        self.try_read(slots).is_some()
    }

    /// The same, after copying the pages again. False when the caller must fall back to `read()`.
    #[cold]
    pub fn read_again(&mut self, slots: &mut [Slot]) -> bool {
        self.refresh().and_then(|()| self.try_read(slots)).is_some()
    }

    #[inline(always)]
    fn try_read(&self, slots: &mut [Slot]) -> Option<()> {
        for page in &self.pages {
            slots.get_mut(page.slot)?.set(page.count()?);
        }
        slots.get_mut(self.coverage.0)?.set(self.times[0]);
        slots.get_mut(self.coverage.1)?.set(self.times[1]);
        Some(())
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn register(counter: u32) -> u64 {
    let (low, high): (u32, u32);
    // SAFETY: the page says that this thread may read this counter.
    unsafe {
        std::arch::asm!("lfence", "rdpmc", in("ecx") counter, out("eax") low, out("edx") high, options(nostack, preserves_flags))
    };
    u64::from(high) << 32 | u64::from(low)
}

#[cfg(target_arch = "aarch64")]
#[inline(always)]
fn register(counter: u32) -> u64 {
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

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("the perf collector supports x86-64 and arm64");

#[test]
fn a_register_is_sign_extended_from_its_width() {
    assert_eq!(extend((1 << 48) - 10, 16) as i64, -10);
    assert_eq!(extend(5, 16), 5);
    assert_eq!(extend(u64::MAX, 0), u64::MAX);
}
