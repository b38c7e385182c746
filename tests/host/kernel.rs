//! Ground truth from the real kernel.

use crate::support::*;
use opmeter::report::{Report, Status};
use opmeter::{Config, Profiler};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};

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
struct Worker(Sender<usize>, Receiver<()>, std::thread::JoinHandle<()>);

impl Worker {
    fn new() -> Self {
        let ((jobs, queue), (reply, done)) = (channel(), channel());
        let thread =
            std::thread::spawn(move || queue.iter().map(touch_fresh_pages).for_each(|()| reply.send(()).unwrap()));
        let worker = Self(jobs, done, thread);
        worker.touch(1);
        worker
    }

    fn touch(&self, pages: usize) {
        self.0.send(pages).unwrap();
        self.1.recv().unwrap();
    }

    fn exit(self) {
        drop(self.0);
        self.2.join().unwrap();
    }
}

#[test]
fn a_thousand_fresh_pages_are_a_thousand_faults_and_the_neighbour_has_none() {
    for (metric, threads) in [
        ("page-faults", "all"),
        ("page-faults", "caller"),
        ("os.page-faults", "all"),
        ("perf::PAGE-FAULTS@papi", "all"),
    ] {
        if can_count(metric, true) {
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
}

#[test]
fn breakpoint_hits_are_exact_also_when_they_need_two_passes() {
    static CELLS: [AtomicU64; 6] = [const { AtomicU64::new(0) }; 6];
    let names: Vec<_> = CELLS.iter().map(|cell| format!("mem:{cell:p}/8:w")).collect();
    if can_count(&names[0], false) {
        let write = || {
            CELLS.iter().enumerate().for_each(|(at, cell)| (0..10 + at).for_each(|_| _ = cell.fetch_add(1, Relaxed)))
        };
        let report = measured(config(&names.join(",")).runs(2), |profiler| call(profiler, "writes", write));
        assert_eq!(names.iter().map(|name| own(&report, "writes", name)).collect::<Vec<_>>(), [20, 22, 24, 26, 28, 30]);
        assert!(report.configuration["passes"].as_u64() >= Some(2));
    }
}

#[test]
fn case_01_workers_are_counted_whenever_they_start_or_exit() {
    if can_count("page-faults", true) {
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
        assert!(
            report.rows.iter().all(|row| (4000..4100).contains(&own(&report, &row.name, "page-faults"))),
            "{report:?}"
        );
        // The test harness's own thread may wake, and is then rightly reported.
        assert!(
            has_note(&report, "had been idle")
                || report.rows.iter().all(|row| row.values["page-faults"].status == Status::Exact)
        );
    }
}

#[test]
fn a_run_in_which_an_idle_thread_wakes_is_repeated_or_marked() {
    if can_count("page-faults", true) {
        let worker = Worker::new();
        std::thread::sleep(std::time::Duration::from_millis(100));
        let mut runs = 0..;
        let report = measured(config("page-faults").warmup(2).runs(3), |profiler| {
            call(profiler, "late", || runs.next().filter(|&run| run >= 2).into_iter().for_each(|_| worker.touch(1000)));
        });
        let late = value(&report, "late", "page-faults");
        assert!(late.status == Status::Exact && late.calls == 3 && late.min.unwrap().to_f64() >= 1000.0, "{late:?}");

        std::thread::sleep(std::time::Duration::from_millis(100));
        let profiler = Profiler::new(config("page-faults")).unwrap();
        run(&profiler, || ());
        run(&profiler, || call(&profiler, "late", || worker.touch(1000)));
        let report = checked(profiler.report());
        assert!(report.totals["page-faults"].sum >= Some(1000));
        assert!(
            own(&report, "late", "page-faults") >= 1000
                || value(&report, "late", "page-faults").status == Status::Estimated
        );
        worker.exit();
    }
}

#[test]
fn case_02_the_caller_scope_leaves_other_threads_out_and_is_named() {
    if can_count("page-faults", true) {
        let worker = Worker::new();
        let report = measured(config("page-faults").option("perf", "threads", "caller"), |profiler| {
            call(profiler, "wait", || worker.touch(1000))
        });
        assert!(median(&report, "wait", "page-faults") <= 2.0);
        assert_eq!(report.metrics[1].scope.as_deref(), Some("thread"));
        assert!(opmeter::ReportExt::table(&report).contains("Counted on the calling thread: page-faults"));
        worker.exit();
    }
}

#[test]
fn case_03_with_too_few_descriptors_the_missed_threads_are_named_and_none_leaks() {
    if is_alone() && can_count("page-faults", true) {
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
}

#[test]
fn case_07_under_a_real_seccomp_filter_durations_and_os_metrics_still_come() {
    if is_alone() {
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
}

#[test]
fn case_20_a_forked_child_does_nothing_and_is_not_counted() {
    if is_alone() && can_count("page-faults", true) {
        let mut profiler = Some(Profiler::new(config("page-faults")).unwrap());
        std::mem::forget(profiler.as_ref().unwrap().begin_run());
        profiler.iter().for_each(|profiler| profiler.start(&profiler.site("fork", "Op", "cpu0")));
        // SAFETY: the child leaves by `_exit`, and the only other thread is asleep.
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
        profiler.stop().and(profiler.end_run(true)).unwrap();
        let report = checked(profiler.report());
        assert!(report.rows.len() == 1 && (1000..1500).contains(&own(&report, "fork", "page-faults")), "{report:?}");
    }
}

#[test]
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

#[test]
fn a_missing_libpapi_is_a_note_with_the_remedy() {
    if is_alone() {
        let report = one_run(config("PAPI_FP_OPS").option("papi", "library", "/no/such/libpapi.so"), |_| ());
        assert!(has_note(&report, "PAPI_FP_OPS n/a: libpapi was not found; install it"), "{:?}", report.notes);
    }
}

#[test]
fn on_a_real_pmu_both_read_paths_count_a_loop_and_caches_miss() {
    if can_count("instructions:u,cache-misses", false) {
        let memory = vec![1u8; 256 << 20];
        for read in ["auto", "syscall"] {
            let report = measured(
                config("instructions:u,cache-misses").option("perf", "threads", "caller").option("perf", "read", read),
                |profiler| {
                    call(profiler, "loop", || (0..1_000_000u64).for_each(|turn| _ = std::hint::black_box(turn)));
                    call(profiler, "walk", || {
                        memory.iter().step_by(4160).for_each(|byte| _ = std::hint::black_box(*byte))
                    });
                },
            );
            assert!((1e6..1e7).contains(&median(&report, "loop", "instructions:u")));
            assert!(median(&report, "walk", "cache-misses") > median(&report, "loop", "cache-misses"));
        }
    }
}
