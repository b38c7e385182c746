//! One start and stop with duration alone.

use crate::compare::{Rounds, interleave};
use crate::{duration_alone, empty_calls};
use opmeter::Profiler;
use opmeter::sdk::{DType, Role, Tensor};
use std::hint::black_box;
use std::time::Instant;

const CALLS: usize = 20_000;

fn two_clock_reads() {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is writable.
    (0..2 * CALLS).for_each(|_| _ = unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, black_box(&mut now)) });
}

/// What no hook can do without: two reads of the counter, each fenced off from the work.
#[cfg(target_arch = "x86_64")]
fn two_fenced_reads() {
    use std::arch::x86_64::{_mm_lfence, _rdtsc};
    for _ in 0..CALLS {
        // SAFETY: every x86-64 CPU has both instructions.
        unsafe {
            black_box(_rdtsc());
            _mm_lfence();
            _mm_lfence();
            black_box(_rdtsc());
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
use two_clock_reads as two_fenced_reads;

fn calls_with_shapes(profiler: &Profiler) {
    let shapes: [&[i64]; 3] = [&[1, 64], &[64, 64], &[1, 64]];
    let (site, run) = (profiler.site("dense", "MatMul", "cpu0"), profiler.begin_run());
    for _ in 0..CALLS {
        profiler.start_with(&site, &black_box(shapes).map(|shape| Tensor::new(Role::Input, DType::F32, shape)));
        profiler.stop().unwrap();
    }
    run.end();
}

pub fn run() {
    let plugin = std::env::current_exe().unwrap().parent().unwrap().with_file_name("libopmeter_plugin_time.so");
    let loaded = Profiler::new(duration_alone().builtin(false).plugin(plugin)).unwrap();
    let [bundled, off] = [(); 2].map(|()| Profiler::new(duration_alone()).unwrap());
    off.set_enabled(false);
    let [mut a, mut b, mut c] = [&bundled, &loaded, &off].map(|profiler| move || empty_calls(profiler, CALLS));
    let rounds = interleave(
        300,
        CALLS,
        &mut [&mut two_clock_reads, &mut a, &mut b, &mut || calls_with_shapes(&bundled), &mut c, &mut two_fenced_reads],
    );
    rounds.print("Duration alone, bundled / two clock_gettime", 1, 0, Some(1.1));
    rounds.print("Duration alone, as a .so / two clock_gettime", 2, 0, Some(1.1));
    rounds.print("With three tensors' shapes / two clock_gettime", 3, 0, Some(1.3));
    rounds.print("Switched off / two clock_gettime", 4, 0, Some(0.05));
    rounds.print("The clock's two fenced reads alone / two clock_gettime", 5, 0, None);

    // Two threads on profilers of their own share nothing, so they show what the machine alone does to two threads.
    let apart = Profiler::new(duration_alone()).unwrap();
    let on_threads = |profilers: &[&Profiler]| {
        let together = std::sync::Barrier::new(profilers.len());
        let work = |profiler| {
            empty_calls(profiler, CALLS);
            together.wait();
            let began = Instant::now();
            empty_calls(profiler, 10 * CALLS);
            began.elapsed().as_nanos() as f64 / (10 * CALLS) as f64
        };
        let times = std::thread::scope(|scope| {
            let threads: Vec<_> = profilers.iter().map(|profiler| scope.spawn(|| work(profiler))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).sum::<f64>()
        });
        times / profilers.len() as f64
    };
    let rounds = Rounds(
        (0..40).map(|_| [&[&bundled][..], &[&bundled, &bundled], &[&bundled, &apart]].map(on_threads).into()).collect(),
    );
    rounds.print("Two threads at once / one thread", 1, 0, Some(1.1));
    rounds.print("Two threads on one profiler / on one each", 1, 2, None);
}
