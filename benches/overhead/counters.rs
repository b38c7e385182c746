//! One start and stop with three software counters, and with duration as always.

use crate::compare::{Rounds, interleave};
use crate::empty_calls;
use opmeter::{Config, Profiler};
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const CALLS: usize = 2000;
const EVENTS: &str = "task-clock,page-faults,minor-faults";

fn profiler() -> Profiler {
    Profiler::new(Config::new().metrics([EVENTS]).strict(true)).unwrap()
}

/// The same events, opened by hand as one plain group.
fn raw_group() -> Vec<File> {
    let mut group = Vec::<File>::new();
    for config in [sys::PERF_COUNT_SW_TASK_CLOCK, sys::PERF_COUNT_SW_PAGE_FAULTS, sys::PERF_COUNT_SW_PAGE_FAULTS_MIN] {
        let read_format =
            (sys::PERF_FORMAT_GROUP | sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING).into();
        let size = size_of::<perf_event_attr>() as u32;
        let mut attr = perf_event_attr {
            type_: sys::PERF_TYPE_SOFTWARE,
            size,
            config: config.into(),
            read_format,
            ..Default::default()
        };
        attr.set_exclude_kernel(1);
        // SAFETY: the record is whole, and the descriptor is new.
        group.push(unsafe {
            File::from_raw_fd(perf_event_open_sys::perf_event_open(
                &mut attr,
                0,
                -1,
                group.first().map_or(-1, File::as_raw_fd),
                0,
            ))
        });
    }
    // The members join the leader on the CPU only when the thread is next scheduled.
    std::thread::sleep(std::time::Duration::from_millis(1));
    group
}

/// Our calls and two raw reads, with whatever other threads there are.
fn beside_raw_reads(profiler: &Profiler, rounds: usize) -> Rounds {
    let group = raw_group();
    let mut raw = || (0..2 * CALLS).for_each(|_| (&group[0]).read_exact(&mut [0; 48]).unwrap());
    interleave(rounds, CALLS, &mut [&mut || empty_calls(profiler, CALLS), &mut raw])
}

/// What is left over the raw reads with no clock, and no group that threads inherit.
fn without_the_clock() {
    let plugin = std::env::current_exe().unwrap().parent().unwrap().with_file_name("libopmeter_plugin_perf.so");
    let config = Config::new().builtin(false).plugin(plugin).option("perf", "threads", "caller");
    beside_raw_reads(&Profiler::new(config.metrics([EVENTS])).unwrap(), 200).print(
        "The same for the caller alone, and with no duration",
        0,
        1,
        None,
    );
}

fn papi() -> Option<()> {
    // SAFETY: no other thread is running, and the types are those of papi.h.
    unsafe {
        std::env::set_var("PAPI_EVENTS", "perf::TASK-CLOCK,perf::PAGE-FAULTS,perf::MINOR-FAULTS");
        std::env::set_var("PAPI_OUTPUT_DIRECTORY", env!("CARGO_TARGET_TMPDIR"));
        let library = std::mem::ManuallyDrop::new(libloading::Library::new("libpapi.so").ok()?);
        let [begin, end] = ["PAPI_hl_region_begin", "PAPI_hl_region_end"]
            .map(|name| *library.get::<extern "C" fn(*const libc::c_char) -> i32>(name).unwrap());
        if begin(c"trial".as_ptr()) != 0 || end(c"trial".as_ptr()) != 0 {
            return None;
        }
        // PAPI keeps a record of each region, and slows down as they pile up, so it gets few.
        let (profiler, calls) = (profiler(), 100);
        let mut regions = || (0..calls).for_each(|_| assert_eq!(begin(c"empty".as_ptr()) | end(c"empty".as_ptr()), 0));
        interleave(5, calls, &mut [&mut || empty_calls(&profiler, calls), &mut regions]).print(
            "Three counters / PAPI's region begin and end",
            0,
            1,
            Some(1.0),
        );
    }
    Some(())
}

pub fn run() {
    beside_raw_reads(&profiler(), 200).print("Three counters / two raw group reads", 0, 1, Some(1.1));
    without_the_clock();
    // Threads cannot come and go between turns, so each state is taken against the raw reads, and those ratios are compared.
    let relative = |count: usize, spins: bool| {
        let is_over = AtomicBool::new(false);
        let wait = || {
            while !is_over.load(Relaxed) {
                if spins { std::hint::spin_loop() } else { std::thread::park() }
            }
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..count).map(|_| scope.spawn(wait)).collect();
            std::thread::sleep(std::time::Duration::from_millis(20));
            let rounds = beside_raw_reads(&profiler(), 9);
            is_over.store(true, Relaxed);
            threads.iter().for_each(|thread| thread.thread().unpark());
            crate::compare::median(rounds.0.iter().map(|times| times[0] / times[1]))
        })
    };
    let rounds: Vec<_> = (0..5).map(|_| [relative(0, false), relative(64, false), relative(1, true)]).collect();
    for (title, side, target) in
        [("With 64 idle threads / with none", 1, Some(1.5)), ("With one spinning thread / with none", 2, None)]
    {
        crate::compare::print_ratio(
            title,
            crate::compare::median(rounds.iter().map(|round| round[side] / round[0])),
            "",
            target,
        );
    }
    if papi().is_none() {
        println!("SKIPPED: the comparison with PAPI, as libpapi.so is missing or cannot count here");
    }
}
