//! One thread's open events.

use crate::kernel::Kernel;
use crate::plan::Lane;
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use std::io;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

/// The places of the times in a group read, which starts with the number of its events.
pub const ENABLED: usize = 1;
pub const RUNNING: usize = 2;
/// The place of its first count.
pub const HEAD: usize = 3;

/// What to open a group for.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    /// The calling thread, ahead of every group that can wait. It then fails only if it can never be counted.
    Trial,
    /// The calling thread, to be read from user space.
    MappedCaller,
    /// This thread alone.
    Thread(i32),
    /// This thread, and the threads that it goes on to make.
    Family(i32),
}

impl Target {
    /// Sets what the target needs in an event's attributes, and returns the thread to open it on.
    fn adapt(self, attr: &mut perf_event_attr, is_leader: bool) -> i32 {
        match self {
            Self::Trial => attr.set_pinned(is_leader.into()),
            // An arm64 kernel lets user space read only the events that ask for it.
            // SAFETY: each member of the union is a plain integer.
            Self::MappedCaller if cfg!(target_arch = "aarch64") => unsafe { attr.__bindgen_anon_3.config1 |= 2 },
            Self::MappedCaller => (),
            Self::Thread(thread) => return thread,
            Self::Family(thread) => {
                attr.set_inherit(1);
                // Threads inherit, and forked children do not.
                attr.set_inherit_thread(1);
                return thread;
            }
        }
        0
    }
}

/// The readings of one thread, or the sums of several.
#[derive(Clone, PartialEq)]
pub struct Sums {
    /// The time for which the thread ran, and none of its hardware groups did.
    pub lost: u64,
    /// For each lane, the time for which it counted.
    pub running: Vec<u64>,
    /// For each descriptor.
    pub counts: Vec<u64>,
}

impl Sums {
    pub fn new(lanes: &[Lane]) -> Self {
        let descriptors = lanes.iter().map(|lane| lane.encodings.len()).sum();
        // Written now, so that no page of them faults inside a call.
        let mut sums =
            std::hint::black_box(Self { lost: 1, running: vec![1; lanes.len()], counts: vec![1; descriptors] });
        sums.clear();
        sums
    }

    pub fn clear(&mut self) {
        self.lost = 0;
        self.running.fill(0);
        self.counts.fill(0);
    }

    pub fn add(&mut self, other: &Self) {
        self.lost += other.lost;
        add_each(&mut self.running, &other.running);
        add_each(&mut self.counts, &other.counts);
    }
}

fn add_each(sums: &mut [u64], values: &[u64]) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum = sum.wrapping_add(*value);
    }
}

struct Descriptor {
    number: i32,
    /// The kernel's id of its event. A program that closes all descriptors may reuse their numbers.
    id: Option<u64>,
}

struct Group {
    /// The leader comes first.
    descriptors: Vec<Descriptor>,
    uses_pmu: bool,
}

/// One thread's groups, one for each lane. Those that need no PMU count from the start, and the others while they are
/// switched on.
#[derive(Default)]
pub struct Groups {
    groups: Vec<Group>,
    /// The most lost time that any read has shown.
    lost: AtomicI64,
    /// By how much the lanes' times overstate the time counted, since they are not switched at the same instant.
    overlap: AtomicI64,
}

impl Groups {
    pub fn open(kernel: &Kernel, lanes: &[Lane], target: Target) -> io::Result<Self> {
        let mut groups = Self::default();
        for lane in lanes {
            if let Err(why) = groups.open_lane(kernel, lane, target) {
                groups.close(kernel);
                return Err(why);
            }
        }
        Ok(groups)
    }

    fn open_lane(&mut self, kernel: &Kernel, lane: &Lane, target: Target) -> io::Result<()> {
        let place = self.groups.len();
        self.groups.push(Group { descriptors: Vec::new(), uses_pmu: lane.uses_pmu() });
        let descriptors = &mut self.groups[place].descriptors;
        for encoding in &lane.encodings {
            let leader = descriptors.first().map(|leader| leader.number);
            let mut attr = encoding.attr();
            let format =
                sys::PERF_FORMAT_GROUP | sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING;
            attr.read_format = format.into();
            attr.set_disabled(leader.is_none().into());
            let thread = target.adapt(&mut attr, leader.is_none());
            let number = kernel.open(attr, thread, leader.unwrap_or(-1))?;
            descriptors.push(Descriptor { number, id: kernel.id(number) });
        }
        if lane.uses_pmu() { Ok(()) } else { kernel.switch(descriptors[0].number, true) }
    }

    /// The descriptors of the first lane, with its leader first.
    pub fn first_lane(&self) -> impl Iterator<Item = i32> {
        self.groups[0].descriptors.iter().map(|descriptor| descriptor.number)
    }

    fn pmu_leaders(&self) -> impl DoubleEndedIterator<Item = i32> {
        self.groups.iter().filter(|group| group.uses_pmu).map(|group| group.descriptors[0].number)
    }

    /// The last lane is switched on last and off first, so it is enabled only while all the others are.
    pub fn switch_on(&self, kernel: &Kernel) -> io::Result<()> {
        self.pmu_leaders().try_for_each(|leader| kernel.switch(leader, true))
    }

    pub fn switch_off(&self, kernel: &Kernel, lanes: &[Lane]) {
        for leader in self.pmu_leaders().rev() {
            // A group that cannot be switched off goes on counting, which harms none of its own values.
            let _ = kernel.switch(leader, false);
        }
        if self.pmu_leaders().count() > 1 {
            // The times stand still now, so the overlap can be had exactly. Left to add up, it would hide a real loss.
            let mut sums = Sums::new(lanes);
            if let Some(uncounted) = self.read_lanes(kernel, &mut vec![0; HEAD + sums.counts.len()], &mut sums) {
                self.overlap.store(self.lost.load(Relaxed) - uncounted, Relaxed);
            }
        }
    }

    /// Leaves alone any descriptor that the program has closed, since its number may be another file's by now.
    pub fn close(&self, kernel: &Kernel) {
        for descriptor in self.groups.iter().flat_map(|group| &group.descriptors).rev() {
            if kernel.id(descriptor.number) == descriptor.id {
                kernel.close(descriptor.number);
            }
        }
    }

    /// Whether the program has closed the first descriptor.
    pub fn was_closed(&self, kernel: &Kernel) -> bool {
        let first = &self.groups[0].descriptors[0];
        kernel.id(first.number) != first.id
    }

    /// Adds this thread's readings to `sums`. `words` has room for any lane's read.
    #[inline(always)]
    pub fn add_to(&self, kernel: &Kernel, words: &mut [u64], sums: &mut Sums) -> bool {
        let Some(uncounted) = self.read_lanes(kernel, words, sums) else { return false };
        let mut lost = self.lost.load(Relaxed);
        let lost_now = uncounted + self.overlap.load(Relaxed);
        if lost_now > lost {
            lost = self.lost.fetch_max(lost_now, Relaxed).max(lost_now);
        }
        sums.lost += lost as u64;
        true
    }

    /// Returns the time for which the last lane was enabled, less that for which any lane ran. The last lane is read
    /// first, so the time that passes between the reads can make that too small, and never too large.
    #[inline(always)]
    fn read_lanes(&self, kernel: &Kernel, words: &mut [u64], sums: &mut Sums) -> Option<i64> {
        let mut uncounted = 0;
        let mut end = sums.counts.len();
        for (lane, group) in self.groups.iter().enumerate().rev() {
            let words = &mut words[..HEAD + group.descriptors.len()];
            if !kernel.read(group.descriptors[0].number, words) {
                return None;
            }
            if group.uses_pmu {
                if lane + 1 == self.groups.len() {
                    uncounted = words[ENABLED] as i64;
                }
                uncounted -= words[RUNNING] as i64;
            }
            sums.running[lane] += words[RUNNING];
            end -= group.descriptors.len();
            add_each(&mut sums.counts[end..], &words[HEAD..]);
        }
        Some(uncounted)
    }
}
