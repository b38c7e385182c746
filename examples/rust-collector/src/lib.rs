//! A collector in Rust: how long the calling thread was ready to run, but waited for a CPU.
//! An operator with much of it was slowed down by other work on the machine.

use opmeter_sdk::{Context, Counters, Metric, Result};
use std::{fs::File, os::unix::fs::FileExt};

struct RunQueue(File);

impl Counters for RunQueue {
    const NAME: &str = "runqueue";
    const METRICS: &[Metric<'_>] = &[Metric::counter("cpu-wait", "ns", "Time spent waiting for a CPU")];

    fn open() -> Result<Self> {
        File::open("/proc/thread-self/schedstat").map(Self).context("it needs a kernel with CONFIG_SCHED_INFO")
    }

    fn read(&mut self, values: &mut [u64]) -> Result<()> {
        let mut text = [0; 96];
        let length = self.0.read_at(&mut text, 0)?;
        values[0] = str::from_utf8(&text[..length])?.split(' ').nth(1).context("schedstat is too short")?.parse()?;
        Ok(())
    }
}

opmeter_sdk::export!(RunQueue);

#[test]
fn a_sleeping_thread_is_not_waiting_for_a_cpu() -> Result<()> {
    let mut harness = opmeter_sdk::testing::Harness::new(opmeter_sdk::entry!(RunQueue))?;
    let began = std::time::Instant::now();
    let waited = harness.measure(|| std::thread::sleep(std::time::Duration::from_millis(50)))?["cpu-wait"];
    // On a kernel without that file, the metric must be unavailable, and never zero.
    assert_eq!(waited.is_some(), std::path::Path::new("/proc/thread-self/schedstat").exists());
    assert!(waited.is_none_or(|waited| waited <= began.elapsed().as_nanos() as f64 - 40e6));
    Ok(())
}
