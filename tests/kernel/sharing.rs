//! Profilers, threads and the program itself, with scarce counters between them. Breakpoints have four slots in a thread.

use crate::harness::{Lack, Test, need_metric, skip, tests};
use crate::support::*;
use opmeter::report::{Report, Status};
use opmeter::{Config, FunctionOptions, Profiler, profile_function};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::channel;

pub const TESTS: &[Test] = tests![
    two_profilers_that_take_turns_both_count_with_four_breakpoints_each,
    a_profiler_made_inside_anothers_run_shares_its_breakpoints,
    a_run_that_finds_the_breakpoints_taken_lacks_values_and_the_next_has_them,
    two_threads_that_take_turns_count_both_passes_of_eight_breakpoints,
    two_profilers_with_a_papi_event_count_in_turns_and_nested,
    the_programs_own_papi_set_works_during_and_after_a_profile,
    the_program_may_shut_papi_down_and_start_it_again,
    a_restart_of_papi_inside_a_call_makes_it_missing,
    papi_with_uncore_events_is_not_started_again_under_an_open_profiler,
    papi_with_uncore_events_is_not_started_again_by_the_first_profiler,
    papi_counts_on_a_thread_that_did_not_start_it,
    a_forked_child_that_returns_from_the_function_does_not_stop_its_parents_counters,
    papi_6_starts_and_counts,
];

static CELLS: [AtomicU64; 8] = [const { AtomicU64::new(0) }; 8];

fn name_of(cell: usize) -> String {
    format!("mem:{:p}/8:w", &CELLS[cell])
}

fn watching(cells: std::ops::Range<usize>) -> Profiler {
    need_metric(&name_of(0), Lack::Hardware);
    Profiler::new(Config::new().metrics(cells.map(name_of)).strict(true)).unwrap()
}

/// One run, which writes each cell once more than its number.
fn write_cells(profiler: &Profiler) {
    run(profiler, || {
        call(profiler, "writes", || {
            for (number, cell) in CELLS.iter().enumerate() {
                for _ in 0..=number {
                    cell.fetch_add(1, Relaxed);
                }
            }
        })
    });
}

fn assert_hits(profiler: &Profiler, cells: std::ops::Range<usize>, calls: u64) {
    let report = checked(profiler.report());
    for cell in cells {
        let hits = value(&report, "writes", &name_of(cell));
        assert_eq!((hits.calls, hits.status), (calls, Status::Exact), "{:?}", report.notes);
        assert_eq!(own(&report, "writes", &name_of(cell)), calls as i64 * (cell as i64 + 1));
    }
}

fn two_profilers_that_take_turns_both_count_with_four_breakpoints_each() {
    let first = watching(0..4);
    write_cells(&first);
    let second = watching(4..8);
    for profiler in [&second, &first, &second] {
        write_cells(profiler);
    }
    assert_hits(&first, 0..4, 2);
    assert_hits(&second, 4..8, 2);
}

fn a_profiler_made_inside_anothers_run_shares_its_breakpoints() {
    let outer = watching(0..4);
    run(&outer, || {
        call(&outer, "writes", || {
            let inner = watching(0..4);
            write_cells(&inner);
            assert_hits(&inner, 0..4, 1);
        })
    });
    assert_hits(&outer, 0..4, 1);
}

fn a_run_that_finds_the_breakpoints_taken_lacks_values_and_the_next_has_them() {
    let (outer, inner) = (watching(0..4), watching(4..8));
    run(&outer, || write_cells(&inner));
    let report = inner.report();
    assert_eq!(value(&report, "writes", &name_of(4)).status, Status::Missing);
    assert!(has_note(&report, "breakpoints taken") && !has_note(&report, "retired"), "{:?}", report.notes);
    inner.reset();
    write_cells(&inner);
    assert_hits(&inner, 4..8, 1);
}

fn two_threads_that_take_turns_count_both_passes_of_eight_breakpoints() {
    let profiler = watching(0..8);
    let ((give_turn, turns), (reply, done)) = (channel(), channel());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for () in turns {
                write_cells(&profiler);
                reply.send(()).unwrap();
            }
        });
        for _ in 0..6 {
            write_cells(&profiler);
            give_turn.send(()).unwrap();
            done.recv().unwrap();
        }
        drop(give_turn);
    });
    assert_hits(&profiler, 0..8, 6);
}

const FAULTS: &str = "perf::PAGE-FAULTS";

fn with_papi(config: Config) -> Profiler {
    Profiler::new(config.metrics([format!("{FAULTS}@papi")]).strict(true)).unwrap()
}

fn papi_profiler() -> Profiler {
    need_metric(&format!("{FAULTS}@papi"), Lack::Installable);
    with_papi(Config::new())
}

fn touch(profiler: &Profiler, pages: usize) {
    run(profiler, || call(profiler, "touch", || touch_fresh_pages(pages)));
}

/// The kernel may add a few faults of its own.
fn assert_faults(report: Report, calls: u64, pages: f64) {
    let faults = value(&report, "touch", FAULTS);
    assert_eq!(faults.calls, calls, "{:?}", report.notes);
    assert!(faults.min.unwrap().to_f64() >= pages && faults.max.unwrap().to_f64() < pages + 50.0, "{faults:?}");
}

fn two_profilers_with_a_papi_event_count_in_turns_and_nested() {
    let first = papi_profiler();
    touch(&first, 1000);
    let second = papi_profiler();
    touch(&second, 500);
    run(&first, || {
        touch(&second, 500);
        call(&first, "touch", || touch_fresh_pages(1000));
    });
    assert_faults(first.report(), 2, 1000.0);
    assert_faults(second.report(), 2, 500.0);
}

const UNCORE: &std::ffi::CStr = c"perf_event_uncore";

/// A program that uses libpapi by itself, with one set for page faults.
struct Program {
    library: libloading::Library,
    set: i32,
}

impl Program {
    /// Loads libpapi without starting it.
    fn load() -> Self {
        // SAFETY: libpapi is trusted.
        let library = unsafe { libloading::Library::new("libpapi.so") };
        Self { library: library.unwrap_or_else(|why| skip(&why.to_string(), Lack::Installable)), set: -1 }
    }

    /// With uncore events, libpapi crashes when it starts again, whoever starts it. They stay off while it is loaded.
    fn turn_uncore_events_off() -> Self {
        let program = Self::load();
        program.call("PAPI_disable_component_by_name", UNCORE.as_ptr() as isize, 0);
        program
    }

    /// Starts PAPI unless it runs, and shuts it down. The test is skipped if libpapi had no uncore event.
    fn shut_down_with_uncore_events() -> Self {
        let program = Self::load();
        program.start_library();
        let uncore = program.call("PAPI_get_component_index", UNCORE.as_ptr() as isize, 0);
        const NATIVE: i32 = 0x4000_0000;
        const FIRST: i32 = 1;
        let mut event = NATIVE;
        // SAFETY: the type is that of papi.h.
        let find = unsafe { program.library.get::<extern "C" fn(&mut i32, i32, i32) -> i32>("PAPI_enum_cmp_event") };
        if find.unwrap()(&mut event, FIRST, uncore) != 0 {
            skip("libpapi has no uncore events here; they need root and a PMU that it knows", Lack::Hardware);
        }
        program.call("PAPI_shutdown", 0, 0);
        program
    }

    fn start_library(&self) {
        const LIB_VERSION: isize = 21;
        // PAPI is started with its major and minor version, which are the upper half.
        let version = self.call("PAPI_get_opt", LIB_VERSION, 0) & !0xffff;
        assert_eq!(self.call("PAPI_library_init", version as isize, 0), version);
    }

    fn start() -> Self {
        let mut program = Self::load();
        program.start_library();
        let set = &raw mut program.set;
        assert_eq!(program.call("PAPI_create_eventset", set as isize, 0), 0);
        assert_eq!(
            program.call("PAPI_add_named_event", program.set as isize, c"perf::PAGE-FAULTS".as_ptr() as isize),
            0
        );
        program
    }

    fn call(&self, name: &str, first: isize, second: isize) -> i32 {
        // SAFETY: each function that is called takes at most two integers or pointers.
        unsafe { self.library.get::<extern "C" fn(isize, isize) -> i32>(name) }.unwrap()(first, second)
    }

    fn count(&self, work: impl FnOnce()) -> i64 {
        let mut faults = 0i64;
        assert_eq!(self.call("PAPI_start", self.set as isize, 0), 0);
        work();
        assert_eq!(self.call("PAPI_stop", self.set as isize, &raw mut faults as isize), 0);
        faults
    }

    fn counts_fresh_pages(&self) -> bool {
        (1000..1050).contains(&self.count(|| touch_fresh_pages(1000)))
    }
}

fn the_programs_own_papi_set_works_during_and_after_a_profile() {
    drop(papi_profiler());
    let program = Program::start();
    // The program's set runs across a whole profile.
    let faults = program.count(|| {
        let profiler = papi_profiler();
        touch(&profiler, 20_000);
        assert_faults(profiler.report(), 1, 20_000.0);
    });
    assert!((20_000..22_000).contains(&faults), "{faults}");
    assert!(program.counts_fresh_pages());
    // It starts inside a call, and then between two runs.
    let profiler = papi_profiler();
    run(&profiler, || call(&profiler, "touch", || assert!(program.counts_fresh_pages())));
    assert!(program.counts_fresh_pages());
    touch(&profiler, 1000);
    assert_faults(profiler.report(), 2, 1000.0);
}

fn the_program_may_shut_papi_down_and_start_it_again() {
    let _loaded = Program::turn_uncore_events_off();
    let profiler = papi_profiler();
    touch(&profiler, 1000);
    Program::start().call("PAPI_shutdown", 0, 0);
    // The program's new set gets the handle that the profiler's had.
    let program = Program::start();
    assert_eq!(program.set, 0);
    touch(&profiler, 1000);
    assert!(program.counts_fresh_pages());
    program.call("PAPI_shutdown", 0, 0);
    touch(&profiler, 1000);
    assert_faults(profiler.report(), 3, 1000.0);
}

fn a_restart_of_papi_inside_a_call_makes_it_missing() {
    let _loaded = Program::turn_uncore_events_off();
    let profiler = papi_profiler();
    run(&profiler, || {
        call(&profiler, "restart", || {
            Program::start().call("PAPI_shutdown", 0, 0);
            let program = Program::start();
            assert_eq!((program.set, program.call("PAPI_start", 0, 0)), (0, 0));
        })
    });
    let report = profiler.report();
    assert!(value(&report, "restart", FAULTS).status == Status::Missing && has_note(&report, "shut PAPI down"));
}

fn papi_with_uncore_events_is_not_started_again_under_an_open_profiler() {
    let profiler = papi_profiler();
    touch(&profiler, 1000);
    let _loaded = Program::shut_down_with_uncore_events();
    run(&profiler, || call(&profiler, "later", || touch_fresh_pages(1000)));
    touch(&profiler, 1000);
    let report = profiler.report();
    assert_eq!(value(&report, "later", FAULTS).status, Status::Missing);
    // Only one of this row's two calls came before the shutdown.
    assert_eq!(value(&report, "touch", FAULTS).status, Status::Estimated);
    assert!(has_note(&report, "call `PAPI_shutdown` after the profile"), "{:?}", report.notes);
    assert_faults(report, 1, 1000.0);
}

fn papi_with_uncore_events_is_not_started_again_by_the_first_profiler() {
    let _loaded = Program::shut_down_with_uncore_events();
    let config = Config::new().metrics([format!("{FAULTS}@papi")]).strict(true);
    let why = Profiler::new(config).err().unwrap().to_string();
    assert!(why.contains("call `PAPI_shutdown` after the profile"), "{why}");
}

fn papi_counts_on_a_thread_that_did_not_start_it() {
    let first = papi_profiler();
    let on_a_thread = |work: &(dyn Fn() + Sync)| std::thread::scope(|scope| scope.spawn(work).join().unwrap());
    on_a_thread(&|| touch(&first, 1000));
    assert_faults(first.report(), 1, 1000.0);
    on_a_thread(&|| {
        let second = papi_profiler();
        touch(&second, 500);
        assert_faults(second.report(), 1, 500.0);
    });
}

fn a_forked_child_that_returns_from_the_function_does_not_stop_its_parents_counters() {
    drop(papi_profiler());
    let parent = std::process::id();
    let fork_and_touch = || {
        // SAFETY: the process has no other thread.
        let child = unsafe { libc::fork() };
        if child != 0 {
            // SAFETY: no status is asked for.
            unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) };
            touch_fresh_pages(5000);
        }
    };
    let config = Config::new().metrics([format!("{FAULTS}@papi")]);
    let report = profile_function(config, &FunctionOptions::new().warmup(0).repeat(1), fork_and_touch);
    if std::process::id() != parent {
        // SAFETY: it has no preconditions.
        unsafe { libc::_exit(0) };
    }
    assert!(own(&report.unwrap(), "function", FAULTS) >= 5000);
}

fn papi_6_starts_and_counts() {
    let Ok(library) = std::env::var("OPMETER_TEST_PAPI_6") else {
        let lack = if cfg!(target_arch = "x86_64") { Lack::Installable } else { Lack::Hardware };
        skip("scripts/test fetches libpapi 6 for this, with Debian's tools on x86-64", lack);
    };
    let profiler = with_papi(Config::new().option("papi", "library", &library));
    touch(&profiler, 1000);
    assert_faults(profiler.report(), 1, 1000.0);
    assert!(std::fs::read_to_string("/proc/self/maps").unwrap().contains("libpapi.so.6.0"));
}
