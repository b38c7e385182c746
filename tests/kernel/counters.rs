//! Ground truth from the real kernel.

use crate::harness::{Lack, Test, need_metric, tests};
use crate::support::*;
use opmeter::report::{Number, Report, Status};
use opmeter::sdk::{DType, Role, Tensor};
use opmeter::{Config, FunctionOptions, Profiler, profile_function};
use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

pub const TESTS: &[Test] = tests![
    a_thousand_fresh_pages_are_a_thousand_faults_and_the_neighbour_has_none,
    breakpoint_hits_are_exact_also_when_they_need_two_passes,
    workers_are_counted_whenever_they_start_or_exit,
    a_run_in_which_an_idle_thread_wakes_is_repeated_or_marked,
    the_caller_scope_leaves_other_threads_out_and_is_named,
    with_too_few_descriptors_the_missed_threads_are_named_and_none_leaks,
    under_a_real_seccomp_filter_durations_and_os_metrics_still_come,
    a_forked_child_does_nothing_and_is_not_counted,
    the_os_collector_sees_memory_and_bytes_but_not_its_own_reads,
    os_cpu_time_has_a_running_workers_time_in_the_call_that_it_ran_in,
    a_missing_libpapi_is_a_note_with_the_remedy,
    a_libpapi_that_does_not_know_the_cpu_is_a_note_with_the_remedy,
    on_a_real_pmu_both_read_paths_count_a_loop_and_caches_miss,
    fresh_pages_are_counted_for_each_call,
    it_sleeps_only_for_a_cooldown_and_flushes_outside_the_window,
    a_panic_is_passed_on_with_the_counters_closed,
    the_real_hooks_allocate_nothing,
];

fn config(metrics: &str) -> Config {
    Config::new().metrics([metrics])
}

/// The median call: the kernel may add a fault of its own to any one, as when it moves a page.
fn median(report: &Report, row: &str, metric: &str) -> f64 {
    value(report, row, metric).median.unwrap_or_else(|| panic!("{:?}", report.notes)).to_f64()
}

fn open_descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

/// A thread that touches as many pages as it is told to.
struct Worker {
    jobs: Sender<usize>,
    done: Receiver<()>,
    thread: std::thread::JoinHandle<()>,
    /// Its folder in `/proc`.
    folder: std::path::PathBuf,
}

impl Worker {
    fn new() -> Self {
        let ((jobs, queue), (reply, done), (tell_folder, folder)) = (channel(), channel(), channel());
        let thread = std::thread::spawn(move || {
            tell_folder.send(std::fs::canonicalize("/proc/thread-self").unwrap()).unwrap();
            for pages in queue {
                touch_fresh_pages(pages);
                reply.send(()).unwrap();
            }
        });
        let worker = Self { jobs, done, thread, folder: folder.recv().unwrap() };
        worker.touch(1);
        worker.wait_until_asleep();
        worker
    }

    fn touch(&self, pages: usize) {
        self.jobs.send(pages).unwrap();
        self.done.recv().unwrap();
    }

    /// The kernel names what a thread waits in only once it is off its CPU.
    fn wait_until_asleep(&self) {
        let waits_in_futex = format!("{} ", libc::SYS_futex);
        while !std::fs::read_to_string(self.folder.join("syscall")).unwrap().starts_with(&waits_in_futex) {
            std::thread::yield_now();
        }
    }

    fn exit(self) {
        drop(self.jobs);
        self.thread.join().unwrap();
    }
}

fn a_thousand_fresh_pages_are_a_thousand_faults_and_the_neighbour_has_none() {
    for (metric, threads) in [
        ("page-faults", "all"),
        ("page-faults", "caller"),
        ("os.page-faults", "all"),
        ("perf::PAGE-FAULTS@papi", "all"),
    ] {
        need_metric(metric, Lack::Installable);
        let report = measured(config(metric).option("perf", "threads", threads), |profiler| {
            call(profiler, "touch", || touch_fresh_pages(1000));
            call(profiler, "neighbour", || ());
        });
        assert_eq!(
            ["touch", "neighbour"].map(|row| median(&report, row, &report.metrics[1].name)),
            [1000.0, 0.0],
            "{metric}"
        );
    }
}

fn breakpoint_hits_are_exact_also_when_they_need_two_passes() {
    static CELLS: [AtomicU64; 6] = [const { AtomicU64::new(0) }; 6];
    let names: Vec<_> = CELLS.iter().map(|cell| format!("mem:{cell:p}/8:w")).collect();
    need_metric(&names[0], Lack::Hardware);
    let write =
        || CELLS.iter().enumerate().for_each(|(at, cell)| (0..10 + at).for_each(|_| _ = cell.fetch_add(1, Relaxed)));
    let report = measured(config(&names.join(",")).runs(2), |profiler| call(profiler, "writes", write));
    assert_eq!(names.iter().map(|name| own(&report, "writes", name)).collect::<Vec<_>>(), [20, 22, 24, 26, 28, 30]);
    assert!(report.configuration["passes"].as_u64() >= Some(2));
}

fn workers_are_counted_whenever_they_start_or_exit() {
    need_metric("page-faults", Lack::Installable);
    let mut workers: Vec<_> = (0..4).map(|_| Worker::new()).collect();
    let profiler = Profiler::new(config("page-faults")).unwrap();
    for step in 0..4 {
        run(&profiler, || {
            if step == 2 {
                workers.push(Worker::new());
            }
            call(&profiler, &step.to_string(), || {
                workers.iter().rev().take(4).for_each(|worker| worker.touch(1000));
                (step == 2).then(|| workers.remove(1).exit());
            });
        });
    }
    workers.into_iter().for_each(Worker::exit);
    let report = checked(profiler.report());
    // The first worker idles in run 2, but is still read in run 3, since it has worked before.
    assert!(report.rows.iter().all(|row| (4000..4100).contains(&own(&report, &row.name, "page-faults"))), "{report:?}");
    assert!(report.rows.iter().all(|row| row.values["page-faults"].status == Status::Exact), "{:?}", report.notes);
}

fn a_run_in_which_an_idle_thread_wakes_is_repeated_or_marked() {
    need_metric("page-faults", Lack::Installable);
    let worker = Worker::new();
    let mut runs = 0..;
    let report = measured(config("page-faults").warmup(2).runs(3), |profiler| {
        call(profiler, "late", || runs.next().filter(|&run| run >= 2).into_iter().for_each(|_| worker.touch(1000)));
    });
    let late = value(&report, "late", "page-faults");
    assert!(late.status == Status::Exact && late.calls == 3 && late.min.unwrap().to_f64() >= 1000.0, "{late:?}");

    // Two runs of warm-up, and the one that was made again.
    assert_eq!(report.runs.unwrap().warmup, 3);

    worker.wait_until_asleep();
    let profiler = Profiler::new(config("page-faults")).unwrap();
    run(&profiler, || ());
    run(&profiler, || call(&profiler, "late", || worker.touch(1000)));
    let report = checked(profiler.report());
    // In the user's loop the run cannot be made again. The worker was read only around it, so no call has its faults.
    assert!(report.totals["page-faults"].unattributed >= Some(1000) && own(&report, "late", "page-faults") < 1000);
    assert!(value(&report, "late", "page-faults").status == Status::Estimated && has_note(&report, "had been idle"));
    worker.exit();
}

fn the_caller_scope_leaves_other_threads_out_and_is_named() {
    need_metric("page-faults", Lack::Installable);
    let worker = Worker::new();
    let report = measured(config("page-faults").option("perf", "threads", "caller"), |profiler| {
        call(profiler, "wait", || worker.touch(1000))
    });
    assert!(median(&report, "wait", "page-faults") <= 2.0);
    assert_eq!(report.metrics[1].scope.as_deref(), Some("thread"));
    assert!(opmeter::ReportExt::table(&report).contains("Counted on the calling thread: page-faults"));
    worker.exit();
}

fn with_too_few_descriptors_the_missed_threads_are_named_and_none_leaks() {
    need_metric("page-faults", Lack::Installable);
    // SAFETY: the record is whole.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: 64, rlim_max: 64 }) }, 0);
    let (_workers, before) = ((0..32).map(|_| Worker::new()).collect::<Vec<_>>(), open_descriptors());
    let report = measured(config("page-faults,task-clock,minor-faults,major-faults"), |profiler| {
        call(profiler, "opens a file", || drop(std::fs::File::open("/proc/self/stat").unwrap()));
    });
    assert!(
        has_note(&report, "threads, for want of descriptors") && has_note(&report, "Their ids: ["),
        "{:?}",
        report.notes
    );
    assert_eq!(report.rows[0].values["task-clock"].status, Status::Estimated);
    assert_eq!(open_descriptors(), before);
}

fn under_a_real_seccomp_filter_durations_and_os_metrics_still_come() {
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, libc::SYS_perf_event_open as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    // SAFETY: the program outlives the call, and binds only this test's own process.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(
            libc::prctl(
                libc::PR_SET_SECCOMP,
                libc::SECCOMP_MODE_FILTER,
                &libc::sock_fprog { len: 4, filter: filter.as_mut_ptr() }
            ),
            0
        );
    }
    let report = measured(config("cycles,page-faults,os.page-faults"), |profiler| {
        call(profiler, "touch", || touch_fresh_pages(100))
    });
    assert!(own(&report, "touch", "duration") > 0 && median(&report, "touch", "os.page-faults") == 100.0);
    assert!(
        report.notes.len() == 1 && has_note(&report, "seccomp") && has_note(&report, "--cap-add PERFMON"),
        "{:?}",
        report.notes
    );
}

fn a_forked_child_does_nothing_and_is_not_counted() {
    need_metric("page-faults", Lack::Installable);
    let mut profiler = Some(Profiler::new(config("page-faults")).unwrap());
    let run_token = profiler.as_ref().unwrap().open_run("");
    profiler.iter().for_each(|profiler| profiler.start(&profiler.site("fork", "Op", "cpu0")));
    // SAFETY: the child leaves by `_exit`, and the process has no other thread.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            libc::alarm(20);
            let profiler = profiler.take().unwrap();
            run(&profiler, || call(&profiler, "child", || touch_fresh_pages(20_000)));
            let is_empty = profiler.stop().is_ok() && profiler.report().rows.is_empty();
            drop(profiler);
            libc::_exit((!is_empty).into());
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
    let profiler = profiler.unwrap();
    touch_fresh_pages(1000);
    profiler.stop().unwrap();
    profiler.close_run(run_token, opmeter_core::Outcome::Completed);
    let report = checked(profiler.report());
    assert!(report.rows.len() == 1 && (1000..1500).contains(&own(&report, "fork", "page-faults")), "{report:?}");
}

fn the_os_collector_sees_memory_and_bytes_but_not_its_own_reads() {
    use std::io::{Read, Write};
    let mut kept = Vec::new();
    let report = measured(
        config("os.read-bytes,os.written-bytes,os.heap-growth,os.resident-growth,os.context-switches").runs(3),
        |profiler| {
            call(profiler, "read", || std::fs::File::open("/dev/zero").unwrap().read_exact(&mut [0; 5000]).unwrap());
            call(profiler, "write", || std::fs::File::create("/dev/null").unwrap().write_all(&[0; 300]).unwrap());
            call(profiler, "grow", || kept.push(vec![1u8; 40 << 20]));
            call(profiler, "sleep", || std::thread::sleep(std::time::Duration::from_millis(1)));
        },
    );
    for (row, metric, expected) in
        [("read", "os.read-bytes", 5000.0), ("write", "os.read-bytes", 0.0), ("write", "os.written-bytes", 300.0)]
    {
        assert_eq!(median(&report, row, metric), expected);
    }
    assert!(
        ["os.heap-growth", "os.resident-growth"].iter().all(|metric| (median(&report, "grow", metric)
            / f64::from(40 << 20)
            - 1.0)
            .abs()
            < 0.1)
    );
    assert!(median(&report, "sleep", "os.context-switches") >= 1.0);
}

/// The calls are far shorter than a tick of the scheduler, at which the kernel would add up the worker's time by itself.
fn os_cpu_time_has_a_running_workers_time_in_the_call_that_it_ran_in() {
    let worker = std::thread::spawn(|| {
        loop {
            std::hint::spin_loop();
        }
    });
    let mut clock = 0;
    // SAFETY: the thread never ends, and `clock` is writable.
    assert_eq!(unsafe { libc::pthread_getcpuclockid(worker.as_pthread_t(), &mut clock) }, 0);
    let workers_time = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is writable.
        assert_eq!(unsafe { libc::clock_gettime(clock, &mut time) }, 0);
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    };

    // Whatever the load, the worker ran in a call for as long as it ran around it, less the time outside the call.
    let mut least = Duration::ZERO;
    let report = one_run(config("os.cpu-time"), |profiler| {
        for _ in 0..200 {
            let (began, before, mut inside) = (Instant::now(), workers_time(), Duration::ZERO);
            call(profiler, "sleep", || {
                let entered = Instant::now();
                std::thread::sleep(Duration::from_micros(200));
                inside = entered.elapsed();
            });
            let around = workers_time() - before;
            least += around.saturating_sub(began.elapsed() - inside);
        }
    });
    let counted = own(&report, "sleep", "os.cpu-time") as f64;
    assert!(counted >= 0.9 * least.as_nanos() as f64, "{counted} ns, where the worker alone ran for {least:?}");
}

fn a_missing_libpapi_is_a_note_with_the_remedy() {
    let report = one_run(config("PAPI_FP_OPS").option("papi", "library", "/no/such/libpapi.so"), |_| ());
    assert!(has_note(&report, "PAPI_FP_OPS n/a: libpapi was not found; install it"), "{:?}", report.notes);
}

fn a_libpapi_that_does_not_know_the_cpu_is_a_note_with_the_remedy() {
    // With this, the real libpapi finds no CPU that it knows, on any machine.
    // SAFETY: the test has its process to itself, and has started no thread.
    unsafe { std::env::set_var("LIBPFM_FORCE_PMU", "perf") };
    let report = one_run(config("perf::PAGE-FAULTS@papi"), |_| ());
    if has_note(&report, "libpapi was not found") {
        need_metric("perf::PAGE-FAULTS@papi", Lack::Installable);
    }
    assert!(has_note(&report, "to a newer libpapi"), "{:?}", report.notes);
}

fn on_a_real_pmu_both_read_paths_count_a_loop_and_caches_miss() {
    need_metric("instructions:u,cache-misses", Lack::Hardware);
    let memory = vec![1u8; 256 << 20];
    for read in ["auto", "syscall"] {
        let report = measured(
            config("instructions:u,cache-misses").option("perf", "threads", "caller").option("perf", "read", read),
            |profiler| {
                call(profiler, "loop", || (0..1_000_000u64).for_each(|turn| _ = std::hint::black_box(turn)));
                call(profiler, "walk", || memory.iter().step_by(4160).for_each(|byte| _ = std::hint::black_box(*byte)));
            },
        );
        assert!((1e6..1e7).contains(&median(&report, "loop", "instructions:u")));
        assert!(median(&report, "walk", "cache-misses") > median(&report, "loop", "cache-misses"));
    }
}

fn fresh_pages_are_counted_for_each_call() {
    need_metric("page-faults", Lack::Installable);
    let report = profile_function(Config::new().metrics(["page-faults"]), &FunctionOptions::new().number(4), || {
        touch_fresh_pages(256)
    });
    assert_eq!(value(&checked(report.unwrap()), "function", "page-faults").median, Some(Number::Float(256.0)));
}

fn it_sleeps_only_for_a_cooldown_and_flushes_outside_the_window() {
    let sleeps = || {
        // SAFETY: the record is plain integers, and is writable.
        unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
            usage.ru_nvcsw
        }
    };
    let (options, before) = (FunctionOptions::new().repeat(201), sleeps());
    profile_function(scripted(""), &options, || ()).unwrap();
    assert!(sleeps() - before < 20);
    profile_function(scripted(""), &options.cooldown_ms(1.0).repeats_to_cooldown(4), || ()).unwrap();
    assert!((40..100).contains(&(sleeps() - before)));
    let report =
        profile_function(Config::new().metrics(["os.page-faults"]), &FunctionOptions::new().flush_cache(true), || ())
            .unwrap();
    assert!(
        value(&report, "function", "os.page-faults").max.unwrap().to_f64() < 10.0
            && report.configuration["flush_cache"] == true
    );
}

fn a_panic_is_passed_on_with_the_counters_closed() {
    let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    let before = descriptors();
    let panics = || {
        profile_function(Config::new().metrics(["page-faults"]), &FunctionOptions::new().warmup(0), || -> () {
            std::panic::resume_unwind(Box::new(7))
        })
    };
    assert_eq!(std::panic::catch_unwind(panics).unwrap_err().downcast_ref(), Some(&7));
    assert!(descriptors() <= before);
}

fn the_real_hooks_allocate_nothing() {
    let profiler = Profiler::new(Config::new().metrics(["page-faults", "os.cpu-time", "tensors.bytes"])).unwrap();
    let (site, tensors) = (profiler.site("a", "Op", "cpu0"), [Tensor::new(Role::Input, DType::F32, &[2, 3])]);
    let calls =
        || (0..5000).try_for_each(|_| (profiler.start_with(&site, &tensors), profiler.stop_with(&[])).1).unwrap();
    run(&profiler, || {
        calls();
        let before = HEAP.get().0;
        calls();
        assert_eq!(HEAP.get().0, before);
    });
}
