//! What the Rust tests share: scripted collectors, whose readings the tests set, and checks on every report.

#![allow(dead_code, unused_imports, reason = "each test program uses only a part")]

use opmeter::report::{Report, Status, Value};
use opmeter::sdk::{Aggregation, Call, Collector, Cost, Metric, Reader, Result, Scope, Setup, Slot, entry};
use opmeter::{Config, Profiler};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, RefCell};

thread_local! {
    /// This thread's scripted clock.
    pub static NOW: Cell<u64> = const { Cell::new(0) };
    /// The raw slots of `Scripted`. `None` leaves one unwritten.
    pub static SLOTS: RefCell<[Option<u64>; 8]> = const { RefCell::new([Some(0); 8]) };
    /// How far each read of `Scripted` moves the clock.
    pub static READ_COST: Cell<u64> = const { Cell::new(0) };
    /// This thread's allocations, and the bytes that it holds.
    pub static HEAP: Cell<(u64, i64)> = const { Cell::new((0, 0)) };
}

struct Counting;

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.set((HEAP.get().0 + 1, HEAP.get().1 + layout.size() as i64));
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP.set((HEAP.get().0, HEAP.get().1 - layout.size() as i64));
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

pub fn work(nanoseconds: u64) {
    NOW.set(NOW.get() + nanoseconds);
}

pub fn set_slot(slot: usize, value: impl Into<Option<u64>>) {
    SLOTS.with_borrow_mut(|slots| slots[slot] = value.into());
}

/// Defines a collector that is its own reader, from its metrics and one hook.
macro_rules! collector {
    ($type:ident, $name:literal, $cost:ident, $metrics:expr, $hook:expr) => {
        pub struct $type;

        impl opmeter::sdk::Collector for $type {
            const NAME: &str = $name;
            const COST: opmeter::sdk::Cost = opmeter::sdk::Cost::$cost;
            type Reader = Self;

            fn create(setup: &mut opmeter::sdk::Setup) -> opmeter::sdk::Result<Self> {
                $metrics.into_iter().for_each(|metric| _ = setup.declare(metric));
                Ok(Self)
            }

            fn reader(&self) -> opmeter::sdk::Result<Self> {
                Ok(Self)
            }
        }

        impl opmeter::sdk::Reader for $type {
            fn start(&mut self, _: &opmeter::sdk::Call, slots: &mut [opmeter::sdk::Slot]) -> opmeter::sdk::Result<()> {
                let hook: fn(&mut [opmeter::sdk::Slot]) = $hook;
                hook(slots);
                Ok(())
            }
        }
    };
}
pub(crate) use collector;

collector!(Clock, "clock", Clock, [Metric::counter("duration", "ns", "").always()], |slots| slots[0].set(NOW.get()));

pub const SCALED: usize = 0;
pub const ENABLED: usize = 1;
pub const RUNNING: usize = 2;
pub const WRAPPING: usize = 3;
pub const GAUGE: usize = 4;
pub const PEAK: usize = 5;
pub const SHARED: usize = 6;
pub const OWN: usize = 7;

collector!(
    Scripted,
    "scripted",
    Syscall,
    [
        Metric::counter("scaled", "count", "").coverage(ENABLED, RUNNING),
        Metric::helper(),
        Metric::helper(),
        Metric::counter("wrapping", "count", "").wraps_at(1 << 48),
        Metric::gauge("gauge", "bytes", ""),
        Metric::gauge("peak", "W", "").float().aggregation(Aggregation::Max),
        Metric::counter("shared", "count", "").scope(Scope::Threads),
        Metric::value("own", "count", ""),
    ],
    |slots| {
        work(READ_COST.get());
        SLOTS.with_borrow(|values| {
            slots.iter_mut().zip(values).for_each(|(slot, value)| value.iter().for_each(|&value| slot.set(value)))
        });
    }
);

thread_local!(static PMU_USERS: Cell<u32> = const { Cell::new(0) });

/// Counts any `<LETTER><N>` as N times the clock, two metrics to a pass. It fails if it must share the PMU.
pub struct Pmu<const LETTER: char>(Vec<(u64, u32)>, Option<u32>);

impl<const LETTER: char> Collector for Pmu<LETTER> {
    const NAME: &str = if LETTER == 'a' { "pmu-a" } else { "pmu-b" };
    const COST: Cost = Cost::User;
    type Reader = Self;

    fn create(setup: &mut Setup) -> Result<Self> {
        let mut names: Vec<_> = setup
            .names()
            .into_iter()
            .filter_map(|name| Some((name.strip_prefix(LETTER)?.parse().ok()?, name)))
            .collect();
        names.sort_by_key(|(_, name)| std::cmp::Reverse(setup.set_of(name)));
        let declare = |(at, (factor, name)): (usize, &(u64, String))| {
            setup.declare(Metric::counter(name, "count", "").resource("pmu").pass(at as u32 / 2));
            (*factor, at as u32 / 2)
        };
        Ok(Self(names.iter().enumerate().map(declare).collect(), None))
    }

    fn reader(&self) -> Result<Self> {
        Ok(Self(self.0.clone(), None))
    }
}

impl<const LETTER: char> Reader for Pmu<LETTER> {
    fn prepare(&mut self, pass: u32) -> Result<()> {
        self.rest();
        self.1 = Some(pass);
        assert_eq!(PMU_USERS.replace(1), 0, "the PMU is taken");
        Ok(())
    }

    fn rest(&mut self) {
        self.1.take().into_iter().for_each(|_| PMU_USERS.set(0));
    }

    fn start(&mut self, _: &Call, slots: &mut [Slot]) -> Result<()> {
        slots
            .iter_mut()
            .zip(&self.0)
            .filter(|(_, metric)| Some(metric.1) == self.1)
            .for_each(|(slot, metric)| slot.set(metric.0.wrapping_mul(NOW.get())));
        Ok(())
    }
}

impl<const LETTER: char> Drop for Pmu<LETTER> {
    fn drop(&mut self) {
        self.rest();
    }
}

/// The scripted collectors alone, in their first state.
pub fn scripted(metrics: &str) -> Config {
    READ_COST.set(0);
    SLOTS.set([Some(0); 8]);
    let collectors = [entry!(Clock), entry!(Scripted), entry!(Pmu<'a'>), entry!(Pmu<'b'>)];
    collectors.into_iter().fold(Config::new(), Config::collector).builtin(false).metrics(["duration", metrics])
}

pub fn call(profiler: &Profiler, name: &str, body: impl FnOnce()) {
    profiler.start(&profiler.site(name, "Op", "cpu0"));
    body();
    profiler.stop().unwrap();
}

pub fn run(profiler: &Profiler, body: impl FnOnce()) {
    let run = profiler.begin_run();
    body();
    run.end();
}

/// The scripted clock and the real one, read by the test itself.
#[derive(Clone, Copy)]
struct Clocks {
    scripted: u64,
    real: std::time::Instant,
}

impl Clocks {
    fn now() -> Self {
        Self { scripted: NOW.get(), real: std::time::Instant::now() }
    }

    fn until_now(self) -> Elapsed {
        Elapsed { scripted: (NOW.get() - self.scripted) as f64, real: self.real.elapsed().as_nanos() as f64 }
    }
}

#[derive(Clone, Copy)]
struct Elapsed {
    scripted: f64,
    real: f64,
}

/// Holds the total duration against the test's own clock: it is at least what the bodies of its runs took, and at
/// most what passed around all of them.
fn check_against_outside_clock(report: &Report, bodies: &[Elapsed], around: Elapsed) {
    let Some(total) = report.totals.get("duration").filter(|total| total.status == Status::Exact) else { return };
    let (read, tolerance): (fn(&Elapsed) -> f64, f64) = match report.metrics[0].collector.as_str() {
        "time" => (|elapsed| elapsed.real, 0.001),
        _ => (|elapsed| elapsed.scripted, 0.0),
    };
    let mut bodies: Vec<_> = bodies.iter().map(read).collect();
    bodies.sort_by(f64::total_cmp);
    let least = bodies[..total.runs as usize].iter().sum::<f64>() * (1.0 - tolerance);
    let most = read(&around) * (1.0 + tolerance);
    assert!((least..=most).contains(&(total.sum.unwrap() as f64)), "{total:?} is not between {least} and {most}");
}

/// The report of one run.
pub fn one_run(config: Config, body: impl FnOnce(&Profiler)) -> Report {
    let profiler = Profiler::new(config).unwrap();
    let before = Clocks::now();
    let run = profiler.begin_run();
    let began = Clocks::now();
    body(&profiler);
    let inside = began.until_now();
    run.end();
    let around = before.until_now();
    let report = checked(profiler.report());
    check_against_outside_clock(&report, &[inside], around);
    report
}

/// The report of the config's warm-up and runs.
pub fn measured(config: Config, mut body: impl FnMut(&Profiler)) -> Report {
    let profiler = Profiler::new(config).unwrap();
    let (mut bodies, before) = (Vec::with_capacity(1000), Clocks::now());
    let model = || {
        let began = Clocks::now();
        body(&profiler);
        bodies.push(began.until_now());
        Ok::<_, ()>(())
    };
    profiler.measure(model).unwrap();
    let around = before.until_now();
    let report = checked(profiler.report());
    let runs = report.runs.unwrap();
    assert_eq!(runs.counted + runs.warmup, bodies.len() as u64);
    check_against_outside_clock(&report, &bodies, around);
    report
}

pub fn value<'a>(report: &'a Report, row: &str, metric: &str) -> &'a Value {
    &report.row(row).unwrap_or_else(|| panic!("no row {row}")).values[metric]
}

pub fn own(report: &Report, row: &str, metric: &str) -> i64 {
    value(report, row, metric).self_sum.unwrap_or_else(|| panic!("{metric} is missing: {:?}", report.notes))
}

pub fn has_note(report: &Report, text: &str) -> bool {
    report.notes.iter().any(|note| note.contains(text))
}

pub fn error_of(config: Config) -> String {
    Profiler::new(config).err().expect("it should fail").to_string()
}

/// Checks the rules of the format, which must outlast merging and every view: rows add up to totals, and phases to
/// the whole. With `OPMETER_TEST_REPORTS` set, leaves a copy there for the schema test.
pub fn checked(report: Report) -> Report {
    let parts = report.phases.iter().map(|phase| (&phase.rows, &phase.totals));
    for (rows, totals) in parts.chain([(&report.rows, &report.totals)]) {
        for metric in report.metrics.iter().filter(|metric| metric.is_additive()) {
            let (total, values) = (&totals[&metric.name], || rows.iter().map(|row| &row.values[&metric.name]));
            assert!(values().all(|value| (value.status == Status::Missing) == value.self_sum.is_none()));
            let in_rows: i64 = values().filter_map(|value| value.self_sum).sum();
            assert_eq!(in_rows + total.unattributed.unwrap_or(0), total.sum.unwrap_or(0), "{}", metric.name);
        }
    }
    if let Some(runs) = report.runs {
        let calls = |rows: &[opmeter::report::Row]| rows.iter().map(|row| row.calls).sum::<u64>();
        assert_eq!(report.phases.iter().map(|phase| calls(&phase.rows)).sum::<u64>(), calls(&report.rows));
        assert_eq!(report.phases.iter().map(|phase| phase.runs.counted).sum::<u64>(), runs.counted);
    }
    if let (Some(folder), true) =
        (std::env::var_os("OPMETER_TEST_REPORTS"), report.rows.len() + report.calls.len() < 100)
    {
        let thread = std::thread::current().name().unwrap_or("thread").replace("::", "-");
        let name = std::env::var("OPMETER_TEST_ONLY").unwrap_or(thread);
        opmeter::ReportExt::save(&report, std::path::Path::new(&folder).join(name + ".json")).unwrap();
    }
    report
}

/// The test plugin, which cargo builds beside the test programs.
pub fn test_plugin() -> std::path::PathBuf {
    std::env::current_exe().unwrap().with_file_name("libopmeter_test_plugin.so")
}

/// Touches this many pages that nothing has touched.
pub fn touch_fresh_pages(pages: usize) {
    // SAFETY: the mapping is new, and every write lies inside it.
    unsafe {
        let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let memory = libc::mmap(
            std::ptr::null_mut(),
            pages * page,
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
            -1,
            0,
        );
        libc::madvise(memory, pages * page, libc::MADV_NOHUGEPAGE);
        (0..pages).for_each(|at| memory.cast::<u8>().add(at * page).write_volatile(1));
        libc::munmap(memory, pages * page);
    }
}

/// Whether this is a process that runs only the calling test. If not, it runs one, for tests that change the process.
pub fn is_alone() -> bool {
    if std::env::var_os("OPMETER_TEST_ALONE").is_some() {
        return true;
    }
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let output = child
        .args([std::thread::current().name().unwrap(), "--exact", "--nocapture"])
        .env("OPMETER_TEST_ALONE", "1")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
    false
}

/// Each item is a run, as each row's duration.
pub fn of_runs(runs: &[Vec<u64>]) -> Report {
    let mut rest = runs.iter();
    measured(scripted("").warmup(0).runs(runs.len() as u64), |profiler| {
        rest.next()
            .unwrap()
            .iter()
            .enumerate()
            .for_each(|(at, &length)| call(profiler, &format!("n{at}"), || work(length)));
    })
}
