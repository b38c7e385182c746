//! What each event should count in which kernel. Every event has a kernel in which it happens a lot and one in which
//! it happens less or not at all, so that a counter that is stuck, or that counts another of these events, fails one.

use crate::kernels::{Kernel, PAGES, STEPS, TURNS};
use crate::loops::INSTRUCTIONS_IN_A_TURN;
use std::ops::RangeInclusive;

/// The largest buffer. A last-level cache of over half of this is not checked.
const MOST_BYTES: u64 = 1 << 30;
/// The size of a cache that the kernel may not list.
const HIDDEN_CACHE: u64 = 32 << 20;

/// What an event counts.
#[derive(Clone, Copy)]
pub enum Quantity {
    Instructions,
    Cycles,
    Branches,
    Mispredictions,
    Loads,
    Misses(Level),
    /// Requests to a cache, which are the misses of the one before it.
    Requests(Level),
    PageFaults,
    Retiring,
    BadSpeculation,
    FrontEnd,
    BackEnd,
}

#[derive(Clone, Copy)]
pub enum Level {
    First,
    Second,
    Last,
    /// Whichever the metric's description names, since that depends on the CPU.
    Described,
}

pub const HARDWARE: [(&str, Quantity); 23] = [
    ("instructions", Quantity::Instructions),
    ("cycles", Quantity::Cycles),
    ("branches", Quantity::Branches),
    ("branch-misses", Quantity::Mispredictions),
    ("L1-dcache-loads", Quantity::Loads),
    ("L1-dcache-load-misses", Quantity::Misses(Level::First)),
    ("LLC-loads", Quantity::Requests(Level::Last)),
    ("LLC-load-misses", Quantity::Misses(Level::Last)),
    ("cache-references", Quantity::Requests(Level::Described)),
    ("cache-misses", Quantity::Misses(Level::Described)),
    ("topdown.retiring", Quantity::Retiring),
    ("topdown.bad-speculation", Quantity::BadSpeculation),
    ("topdown.frontend-bound", Quantity::FrontEnd),
    ("topdown.backend-bound", Quantity::BackEnd),
    ("page-faults", Quantity::PageFaults),
    ("os.page-faults", Quantity::PageFaults),
    ("perf::PAGE-FAULTS@papi", Quantity::PageFaults),
    ("PAPI_TOT_INS@papi", Quantity::Instructions),
    ("PAPI_TOT_CYC@papi", Quantity::Cycles),
    ("PAPI_BR_MSP", Quantity::Mispredictions),
    ("PAPI_L1_DCM", Quantity::Misses(Level::First)),
    ("PAPI_L2_DCM", Quantity::Misses(Level::Second)),
    ("PAPI_L3_TCM", Quantity::Misses(Level::Last)),
];

pub const SIMULATED: [(&str, Quantity); 4] = [
    ("sim.instructions", Quantity::Instructions),
    ("sim.branch-misses", Quantity::Mispredictions),
    ("sim.l1d-misses", Quantity::Misses(Level::First)),
    ("sim.ll-misses", Quantity::Misses(Level::Last)),
];

/// What one event should count in one kernel.
#[derive(Clone, Debug)]
pub struct Expectation {
    pub kernel: Kernel,
    /// `None` where CPUs differ too much for one number.
    pub ideal: Option<f64>,
    pub allowed: RangeInclusive<f64>,
}

/// `ideal`, times a factor between `least` and `most`.
fn about(kernel: Kernel, ideal: u64, least: f64, most: f64) -> Expectation {
    Expectation { kernel, ideal: Some(ideal as f64), allowed: ideal as f64 * least..=ideal as f64 * most }
}

fn none(kernel: Kernel, most: u64) -> Expectation {
    Expectation { kernel, ideal: Some(0.0), allowed: 0.0..=most as f64 }
}

fn between(kernel: Kernel, allowed: RangeInclusive<f64>) -> Expectation {
    Expectation { kernel, ideal: None, allowed }
}

impl Quantity {
    /// `caches` has the bytes of each level, nearest first. The error says why the event cannot be checked.
    pub fn expectations(self, description: &str, caches: &[u64]) -> Result<Vec<Expectation>, &'static str> {
        use Kernel::{Additions, FreshPages, Multiplications, Nothing, RandomBranches};
        let in_first_cache =
            Kernel::Loads(caches.first().ok_or("the sizes of the caches are not known")?.next_power_of_two() / 4);
        let (instructions, products) = (TURNS * INSTRUCTIONS_IN_A_TURN, (TURNS / 2 * 8) as f64);
        // Interrupts add a little to whatever counts the kernel side too.
        Ok(match self {
            Self::Instructions => {
                vec![about(Additions, instructions, 0.99, 1.02), about(Multiplications, instructions / 2, 0.99, 1.02)]
            }
            // A product of 64 bits takes from two to six cycles.
            Self::Cycles => vec![between(Multiplications, 1.8 * products..=8.0 * products), none(Nothing, TURNS / 10)],
            Self::Branches => vec![about(Additions, TURNS, 0.99, 1.05), about(in_first_cache, STEPS, 0.99, 1.05)],
            Self::Mispredictions => vec![about(RandomBranches, STEPS / 2, 0.8, 1.3), none(Additions, STEPS / 50)],
            Self::Loads => vec![about(in_first_cache, STEPS, 0.95, 1.3), none(Additions, STEPS / 10)],
            // Where the kernel lists no third level, a cache of the whole system may still be the last.
            Self::Misses(Level::Last) if caches.len() < 3 => {
                misses(1, &[caches[0], HIDDEN_CACHE.max(caches[caches.len() - 1])])?
            }
            Self::Requests(Level::Last) if caches.len() < 3 => return Err("it is not known which cache is the last"),
            Self::Misses(level) => misses(level.place(description, caches)?, caches)?,
            Self::Requests(level) => match level.place(description, caches)?.checked_sub(1) {
                Some(nearer) => misses(nearer, caches)?,
                None => Self::Loads.expectations(description, caches)?,
            },
            Self::PageFaults => vec![about(FreshPages, PAGES, 1.0, 1.02), none(Additions, 5)],
            // On older cores two of the shares are differences, which can fall a little below zero.
            Self::Retiring => vec![between(Additions, 35.0..=100.0), between(Multiplications, 0.0..=30.0)],
            Self::BadSpeculation => vec![between(RandomBranches, 15.0..=100.0), between(Multiplications, -5.0..=10.0)],
            Self::FrontEnd => vec![between(RandomBranches, 2.0..=70.0), between(Multiplications, 0.0..=20.0)],
            Self::BackEnd => vec![between(Multiplications, 50.0..=100.0), between(RandomBranches, -10.0..=50.0)],
        })
    }
}

impl Level {
    /// Its place among the caches.
    fn place(self, description: &str, caches: &[u64]) -> Result<usize, &'static str> {
        match self {
            Self::First => Ok(0),
            Self::Second => Ok(1.min(caches.len() - 1)),
            Self::Last => Ok(caches.len() - 1),
            Self::Described if description.contains("L1") => Self::First.place(description, caches),
            Self::Described if description.contains("L2") => Self::Second.place(description, caches),
            Self::Described if description.contains("last-level") => Self::Last.place(description, caches),
            Self::Described => Err("its description does not say which cache it is about"),
        }
    }
}

/// Nearly every load in a buffer of four times a cache's size misses it: a clever cache keeps a quarter. Prefetchers and
/// walks of the page tables add misses of their own.
fn misses(place: usize, caches: &[u64]) -> Result<Vec<Expectation>, &'static str> {
    let beyond = |cache: u64| (4 * cache).next_power_of_two().min(MOST_BYTES);
    if beyond(caches[place]) < 2 * caches[place] {
        return Err("its cache is too large to be overrun in a few seconds");
    }
    let mut expectations = vec![about(Kernel::Loads(beyond(caches[place])), STEPS, 0.45, 4.0)];
    let fits_second = place > 0 && 2 * beyond(caches[0]) <= caches[1];
    let within = if fits_second { beyond(caches[0]) } else { caches[0].next_power_of_two() / 4 };
    expectations.push(none(Kernel::Loads(within), STEPS / 4));
    // This tells a third level from the second. Its limit is loose, since other programs may fill a shared cache.
    if place > 1 && 4 * beyond(caches[1]) <= caches[place] {
        expectations.push(none(Kernel::Loads(beyond(caches[1])), STEPS / 2));
    }
    Ok(expectations)
}
