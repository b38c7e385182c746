//! Reading the calling thread's hardware counters with no system call: `rdpmc` on x86-64, `mrs` on arm64.

use crate::group::{Groups, HEAD};
use crate::kernel::Kernel;
use crate::plan::PassPlan;
use crate::registers::{self, MOST_COUNTERS};
use opmeter_sdk::Slot;
use perf_event_open_sys::bindings::perf_event_mmap_page;
use rustix::param::page_size;
use std::hint::black_box;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};
use std::time::{Duration, Instant};

const CAP_USER_RDPMC: u64 = 1 << 2;
const CAP_USER_TIME: u64 = 1 << 3;
const CAP_USER_TIME_SHORT: u64 = 1 << 5;

/// A group's times as of the last change to its pages, and what is needed to bring them up to date.
#[derive(Clone, Copy, Default)]
struct Times {
    enabled: u64,
    running: u64,
    offset: u64,
    multiplier: u32,
    shift: u16,
    /// A clock of fewer than 64 bits is extended from this reading of it, through this mask.
    base_ticks: u64,
    mask: u64,
}

impl Times {
    /// The nanoseconds since the page changed, for all of which the group was enabled and running.
    #[inline(always)]
    fn elapsed(&self, ticks: u64) -> u64 {
        let ticks = self.base_ticks.wrapping_add(ticks.wrapping_sub(self.base_ticks) & self.mask);
        let nanoseconds = (u128::from(ticks) * u128::from(self.multiplier)) >> (self.shift % 64);
        self.offset.wrapping_add(nanoseconds as u64)
    }
}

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
        if at == libc::MAP_FAILED {
            return None;
        }
        Some(Self { at: at.cast(), slot, sequence: 0, counter: 0, offset: 0, spare_bits: 0 })
    }

    /// Copies the page. `None` while the event has no counter, or if its times could not be brought up to date.
    fn refresh(&mut self) -> Option<Times> {
        let sequence = field!(self, lock);
        compiler_fence(SeqCst);
        let capabilities = field!(self, __bindgen_anon_1.capabilities);
        // The capability can be set while the index is zero, and the page is then stale.
        let counter = field!(self, index).checked_sub(1).filter(|&counter| counter < MOST_COUNTERS)?;
        let (offset, width) = (field!(self, offset), field!(self, pmc_width));
        let is_short = capabilities & CAP_USER_TIME_SHORT != 0;
        let times = Times {
            enabled: field!(self, time_enabled),
            running: field!(self, time_running),
            offset: field!(self, time_offset),
            multiplier: field!(self, time_mult),
            shift: field!(self, time_shift),
            base_ticks: if is_short { field!(self, time_cycles) } else { 0 },
            mask: if is_short { field!(self, time_mask) } else { u64::MAX },
        };
        compiler_fence(SeqCst);
        if field!(self, lock) != sequence || capabilities & CAP_USER_RDPMC == 0 || capabilities & CAP_USER_TIME == 0 {
            return None;
        }
        (self.sequence, self.counter, self.offset) = (sequence, counter, offset as u64);
        self.spare_bits = 64 - u32::from(width).clamp(1, 64);
        Some(times)
    }

    /// Whether the page is as it was copied.
    #[inline(always)]
    fn is_current(&self) -> bool {
        field!(self, lock) == self.sequence
    }

    /// `None` when the page has changed. The group must be on the PMU, since a counter that is not ours may trap.
    #[inline(always)]
    fn count(&self) -> Option<u64> {
        let raw = registers::counter(self.counter);
        self.is_current().then(|| extend(raw, self.spare_bits).wrapping_add(self.offset))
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

/// How often a page is copied before it is taken to be of no use. An interrupt can spoil any one copy.
const TRIES: usize = 3;

/// The pages of one group.
pub struct Pages {
    pages: Vec<Page>,
    enabled_slot: usize,
    running_slot: usize,
    /// The greatest of those two and of the pages' slots.
    last_slot: usize,
    times: Times,
}

impl Pages {
    /// Whether a pass is one group of plain hardware events.
    pub fn may_serve(plan: &PassPlan) -> bool {
        plan.layout.is_plain && plan.layout.lanes[0].encodings.iter().all(|encoding| encoding.uses_pmu)
    }

    /// Whether the leader of groups that are switched on can be read this way.
    pub fn can_map(groups: &Groups) -> bool {
        let page = groups.first_lane().next().and_then(|leader| Page::map(leader, 0));
        page.is_some_and(|mut page| (0..TRIES).any(|_| page.refresh().is_some()))
    }

    /// `None` unless every event of groups that are switched on can be read this way.
    pub fn map(groups: &Groups, plan: &PassPlan) -> Option<Self> {
        let coverage = plan.coverages.first()?;
        let (enabled_slot, running_slot) = (coverage.enabled_slot, coverage.running_slot);
        let last_slot = plan.slots.iter().copied().fold(enabled_slot.max(running_slot), usize::max);
        let mut own = Self { pages: Vec::new(), enabled_slot, running_slot, last_slot, times: Times::default() };
        for (descriptor, term) in groups.first_lane().zip(&plan.layout.terms) {
            own.pages.push(Page::map(descriptor, plan.slots[term.event])?);
        }
        (0..TRIES).any(|_| own.refresh()).then_some(own)
    }

    /// Whether they cost less than `read()`. They do not where a hypervisor traps the instruction.
    pub fn are_cheaper(&self, kernel: &Kernel, groups: &Groups) -> bool {
        let Some(leader) = groups.first_lane().next() else { return false };
        let mut words = vec![0; HEAD + self.pages.len()];
        let from_pages = least_time(|| {
            for page in &self.pages {
                black_box(page.is_current().then(|| page.count()));
            }
        });
        from_pages < least_time(|| _ = kernel.read(leader, &mut words))
    }

    #[cold]
    fn refresh(&mut self) -> bool {
        // The leader comes last, so its times stand.
        for page in self.pages.iter_mut().rev() {
            let Some(times) = page.refresh() else { return false };
            self.times = times;
        }
        true
    }

    /// False when a page has changed.
    #[inline(always)]
    pub fn read(&self, slots: &mut [Slot]) -> bool {
        self.try_read(slots).is_some()
    }

    /// The same, after copying the pages again. False when the caller must fall back to `read()`.
    #[cold]
    pub fn read_again(&mut self, slots: &mut [Slot]) -> bool {
        self.refresh() && self.read(slots)
    }

    #[inline(always)]
    fn try_read(&self, slots: &mut [Slot]) -> Option<()> {
        // The clock comes first, so that the checks of the pages vouch for it too.
        let elapsed = self.times.elapsed(registers::clock());
        // A group comes onto the PMU and leaves it as a whole, so the leader's page tells for all.
        if self.last_slot >= slots.len() || !self.pages.first()?.is_current() {
            return None;
        }
        // SAFETY: no slot is beyond `last_slot`, which has just been checked.
        let mut set = |slot: usize, value: u64| unsafe { slots.get_unchecked_mut(slot) }.set(value);
        for page in &self.pages {
            set(page.slot, page.count()?);
        }
        set(self.enabled_slot, self.times.enabled.wrapping_add(elapsed));
        set(self.running_slot, self.times.running.wrapping_add(elapsed));
        Some(())
    }
}

fn least_time(mut read: impl FnMut()) -> Duration {
    let mut least = Duration::MAX;
    for _ in 0..4 {
        let began = Instant::now();
        for _ in 0..4 {
            read();
        }
        least = least.min(began.elapsed());
    }
    least
}

#[test]
fn a_register_is_sign_extended_from_its_width() {
    assert_eq!(extend((1 << 48) - 10, 16) as i64, -10);
    assert_eq!(extend(5, 16), 5);
    assert_eq!(extend(u64::MAX, 0), u64::MAX);
}

#[test]
fn the_time_since_a_page_changed_is_right_after_a_long_uptime_and_across_a_short_clocks_wrap() {
    // A clock of 2 GHz, which had run for 100 days when the page changed.
    let then = 100 * 86_400 * 2_000_000_000u64;
    let long =
        Times { offset: (then / 2).wrapping_neg(), multiplier: 1 << 30, shift: 31, mask: u64::MAX, ..Times::default() };
    assert_eq!(long.elapsed(then + 3000), 1500);
    // A clock of 25 MHz and 32 bits, which wraps 10 ticks after the page changed.
    let then = (1u64 << 32) - 10;
    let short = Times {
        offset: (then * 40).wrapping_neg(),
        multiplier: 40 << 8,
        shift: 8,
        base_ticks: then,
        mask: u32::MAX.into(),
        ..long
    };
    assert_eq!(short.elapsed(15), 25 * 40);
}
