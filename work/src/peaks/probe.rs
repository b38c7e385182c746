//! Timing the loops on several threads at once.
//!
//! Each figure is the best of many short samples, which are spread over the whole probe. Other work on the machine
//! spoils a mean, but rarely every sample.

use super::caches::{Cache, caches};
use super::loops::{LINE, Loops, widest};
use super::outcome::{NoPeaks, Probed};
use memmap2::{Advice, MmapMut};
use opmeter_core::report::{MemoryLevel, Peaks};
use opmeter_core::{Quiet, usable_cpus};
use rustix::time::{ClockId, clock_gettime};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

const SAMPLE: Duration = Duration::from_micros(200);
const ROUNDS: usize = 10;
const FLOAT_SAMPLES_IN_A_ROUND: usize = 12;
/// After this, the probe ends with the round that it is in.
const ENOUGH_TIME: Duration = Duration::from_millis(500);
/// What all threads together sweep for one sample of the memory.
const MEMORY_SWEPT: u64 = 16 << 20;
/// A footprint is an odd number of these. Each of its four streams then has whole lines, and starts at another place
/// in a page than the others, so that the processor does not mistake a load for one from an address just
/// written (4K aliasing).
const GRAIN: u64 = 4 * 16 * LINE as u64;
/// The share of the time for which the threads must have had a CPU, for the machine to count as idle.
const IDLE_SHARE: f64 = 0.8;

/// A way to go through memory. Which is the fastest depends on the processor and the level.
#[derive(Clone, Copy)]
struct Pattern {
    /// Whether the four streams lie far apart, or together make one.
    is_spread: bool,
    /// How many of them are written back.
    stores: usize,
}

const PATTERNS: [Pattern; 4] = [
    Pattern { is_spread: false, stores: 0 },
    Pattern { is_spread: true, stores: 0 },
    Pattern { is_spread: true, stores: 2 },
    Pattern { is_spread: true, stores: 4 },
];

/// What one sample measures.
#[derive(Clone, Copy)]
enum Trial {
    Float,
    /// `level` is a place among the caches, or one past them for the memory.
    Sweep {
        level: usize,
        pattern: Pattern,
    },
}

/// One thread's part of a sample.
struct Sample {
    began: Instant,
    ended: Instant,
    /// Operations or bytes.
    amount: u64,
}

/// What one thread measured.
struct Part {
    samples: Vec<Sample>,
    /// Of the time that it took, the share for which it had a CPU.
    cpu_share: f64,
}

/// What the threads share.
struct Team {
    loops: Loops,
    threads: usize,
    /// The trials of one round.
    trials: Vec<Trial>,
    /// For each level, the bytes that one thread sweeps.
    footprints: Vec<usize>,
    arrivals: AtomicUsize,
    must_stop: AtomicBool,
}

pub fn measure(threads: u32, quiet: &Quiet) -> Result<Probed, NoPeaks> {
    let caches = caches(threads);
    let mut trials = vec![Trial::Float; FLOAT_SAMPLES_IN_A_ROUND];
    for level in 0..=caches.len() {
        trials.extend(PATTERNS.map(|pattern| Trial::Sweep { level, pattern }));
    }
    let team = Team {
        loops: widest().ok_or(NoPeaks::CannotMeasure)?,
        threads: threads as usize,
        trials,
        footprints: footprints(&caches, threads.into()),
        arrivals: AtomicUsize::new(0),
        must_stop: AtomicBool::new(false),
    };
    let parts = team.run(quiet)?;

    let mut peaks = Peaks::default();
    peaks.threads = threads;
    peaks.page_fault = page_fault().ok_or(NoPeaks::CannotMeasure)?;
    for cache in caches.into_iter().map(Some).chain([None]) {
        let mut level = MemoryLevel::default();
        level.bytes = cache.as_ref().map(|cache| cache.bytes);
        level.name = cache.map_or("memory".into(), |cache| cache.name);
        peaks.levels.push(level);
    }
    let whole_samples = parts.iter().map(|part| part.samples.len()).min().unwrap_or(0);
    for (place, trial) in team.trials.iter().cycle().take(whole_samples).enumerate() {
        let best = match *trial {
            Trial::Float => &mut peaks.gflops,
            Trial::Sweep { level, pattern } if pattern.stores == 0 => &mut peaks.levels[level].read,
            Trial::Sweep { level, .. } => &mut peaks.levels[level].read_write,
        };
        *best = best.max(rate(parts.iter().map(|part| &part.samples[place])));
    }
    for level in &mut peaks.levels {
        level.read_write = level.read_write.max(level.read);
    }
    Ok(Probed { peaks, had_the_cpus: parts.iter().all(|part| part.cpu_share >= IDLE_SHARE) })
}

/// For each cache, a size that fits into it but not into the one before; and then the size for the memory.
fn footprints(caches: &[Cache], threads: u64) -> Vec<usize> {
    let (mut footprints, mut nearer) = (Vec::new(), 0);
    for share in caches.iter().map(|cache| cache.bytes / threads) {
        footprints.push(if nearer == 0 { share / 2 } else { (nearer + share / 2).min(4 * nearer) });
        nearer = share;
    }
    footprints.push((MEMORY_SWEPT / threads).max(1 << 20));
    footprints.into_iter().map(|bytes| ((bytes / GRAIN) | 1) as usize * GRAIN as usize).collect()
}

/// The amount in a nanosecond, from the first thread's start to the last one's end. Threads that took turns on a CPU
/// therefore do not add up.
fn rate<'a>(samples: impl Iterator<Item = &'a Sample> + Clone) -> f64 {
    let span = samples.clone().map(|it| it.ended).max().zip(samples.clone().map(|it| it.began).min());
    let nanoseconds = span.map_or(0, |(ended, began)| (ended - began).as_nanos()).max(1);
    samples.map(|sample| sample.amount).sum::<u64>() as f64 / nanoseconds as f64
}

/// The least nanoseconds for the first write to a page of the usual size.
fn page_fault() -> Option<f64> {
    const PAGES: usize = 128;
    let (page, mut least) = (rustix::param::page_size(), Duration::MAX);
    for _ in 0..5 {
        let mut fresh = MmapMut::map_anon(PAGES * page).ok()?;
        // A kernel without huge pages refuses this, and does not need it.
        let _ = fresh.advise(Advice::NoHugePage);
        let began = Instant::now();
        for place in 0..PAGES {
            *std::hint::black_box(&mut fresh[place * page]) = 1;
        }
        least = least.min(began.elapsed());
    }
    Some(least.as_nanos() as f64 / PAGES as f64)
}

fn cpu_time() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

impl Team {
    /// The calling thread only watches, so that it keeps its own affinity, and can end the probe at any moment.
    fn run(&self, quiet: &Quiet) -> Result<Vec<Part>, NoPeaks> {
        let (cpus, began) = (usable_cpus(), Instant::now());
        let member = || {
            // Without this it would inherit the caller's, which an executor may have narrowed to one CPU.
            let _ = rustix::thread::sched_setaffinity(None, &cpus);
            let part = self.take_part(began);
            self.must_stop.store(true, SeqCst);
            part
        };
        std::thread::scope(|scope| {
            let started = (0..self.threads).map_while(|_| std::thread::Builder::new().spawn_scoped(scope, member).ok());
            let members = Vec::from_iter(started);
            while members.len() == self.threads && !self.must_stop.load(SeqCst) && !quiet.must_give_way() {
                std::thread::sleep(Duration::from_millis(1));
            }
            self.must_stop.store(true, SeqCst);
            let parts = Vec::from_iter(members.into_iter().filter_map(|member| member.join().ok()?));
            if quiet.must_give_way() {
                Err(NoPeaks::RunIsOpen)
            } else if parts.len() == self.threads && parts.iter().all(|part| part.samples.len() >= self.trials.len()) {
                Ok(parts)
            } else {
                Err(NoPeaks::CannotMeasure)
            }
        })
    }

    fn take_part(&self, probe_began: Instant) -> Option<Part> {
        let mut memory = MmapMut::map_anon(*self.footprints.iter().max()?).ok()?;
        // Huge pages keep misses of the TLB out of the figures. A kernel may have none.
        let _ = memory.advise(Advice::HugePage);
        // Not zeros, which some processors do not write back.
        memory.fill(1);
        let (began, cpu_time_before, mut samples) = (Instant::now(), cpu_time(), Vec::new());
        'rounds: for round in 0..ROUNDS {
            if round > 0 && probe_began.elapsed() > ENOUGH_TIME {
                break;
            }
            for &trial in &self.trials {
                let Some(sample) = self.sample(trial, &mut memory, samples.len()) else { break 'rounds };
                samples.push(sample);
            }
        }
        Some(Part { samples, cpu_share: (cpu_time() - cpu_time_before) / began.elapsed().as_secs_f64() })
    }

    /// `None` if the probe has ended.
    fn sample(&self, trial: Trial, memory: &mut [u8], number: usize) -> Option<Sample> {
        const TURNS: usize = 4096;
        let Trial::Sweep { level, pattern } = trial else {
            self.wait_for_all(number)?;
            return Some(timed(SAMPLE, || {
                (self.loops.multiply)(TURNS);
                TURNS as u64 * self.loops.flops_in_a_turn
            }));
        };
        let swept = &mut memory[..self.footprints[level]];
        if level + 1 == self.footprints.len() {
            // Evicting a small buffer does for the memory what sweeping one larger than every cache would.
            (self.loops.evict)(swept);
            self.wait_for_all(number)?;
            return Some(timed(Duration::ZERO, || self.sweep(swept, pattern)));
        }
        // Two sweeps bring it into the cache. Many between two readings of the clock keep that out of the figure.
        self.sweep(swept, pattern);
        self.sweep(swept, pattern);
        let sweeps = (1 << 20) / swept.len() + 1;
        self.wait_for_all(number)?;
        Some(timed(SAMPLE, || (0..sweeps).map(|_| self.sweep(swept, pattern)).sum()))
    }

    /// Returns the bytes read and written.
    fn sweep(&self, memory: &mut [u8], pattern: Pattern) -> u64 {
        let quarter = memory.len() / 4;
        let (apart, step) = if pattern.is_spread { (quarter, LINE) } else { (LINE, 4 * LINE) };
        let start = memory.as_mut_ptr();
        let streams = [0, 1, 2, 3].map(|stream| start.wrapping_add(stream * apart));
        // SAFETY: the memory starts on a page and is a whole number of grains, which the four streams cover exactly.
        unsafe { (self.loops.sweep)(streams, step, quarter / LINE, pattern.stores) };
        (quarter * (4 + pattern.stores)) as u64
    }

    /// Spins, since waking from a sleep takes longer than a sample. `None` if the probe has ended.
    fn wait_for_all(&self, sample: usize) -> Option<()> {
        let mut must_stop = self.must_stop.load(SeqCst);
        if !must_stop {
            self.arrivals.fetch_add(1, SeqCst);
        }
        while !must_stop {
            // In this order, since a thread that has taken its last sample stops those that have yet to take it.
            must_stop = self.must_stop.load(SeqCst);
            if self.arrivals.load(SeqCst) >= (sample + 1) * self.threads {
                return Some(());
            }
            std::hint::spin_loop();
        }
        None
    }
}

/// Repeats `work`, which returns its amount, until it has taken `least` in all.
fn timed(least: Duration, mut work: impl FnMut() -> u64) -> Sample {
    let (began, mut amount) = (Instant::now(), 0);
    loop {
        amount += work();
        let ended = Instant::now();
        if ended - began >= least {
            return Sample { began, ended, amount };
        }
    }
}
