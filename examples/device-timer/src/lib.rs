//! A timer for an asynchronous device. The device here is a worker thread with a queue; with a GPU,
//! the markers would be events recorded on its stream.
//!
//! Each hook puts a marker into the queue and returns at once, leaving a token. opmeter asks for the
//! markers' times later, in a batch, so the host never waits for the device inside a call.

use opmeter_sdk::{Call, Collector, Context, Cost, Metric, Reader, Result, Scope, Setup, Slot};
use std::sync::LazyLock;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

enum Job {
    Kernel(Duration),
    /// The device sends back when it got here.
    Marker(Sender<u64>),
    /// A kernel that lasts until the test lets it end.
    #[cfg(test)]
    Gate(Receiver<()>),
}

static QUEUE: LazyLock<Sender<Job>> = LazyLock::new(|| {
    let (queue, jobs) = channel();
    let origin = Instant::now();
    std::thread::spawn(move || {
        for job in jobs {
            match job {
                Job::Kernel(length) => std::thread::sleep(length),
                // A reader that has closed no longer cares.
                Job::Marker(reply) => _ = reply.send(origin.elapsed().as_nanos() as u64),
                #[cfg(test)]
                Job::Gate(opened) => _ = opened.recv_timeout(Duration::from_secs(60)),
            }
        }
    });
    queue
});

/// Queues a kernel that keeps the device busy for this long, and returns at once.
#[unsafe(no_mangle)]
pub extern "C" fn device_launch(microseconds: u64) {
    // The worker lives as long as the process.
    let _ = QUEUE.send(Job::Kernel(Duration::from_micros(microseconds)));
}

struct DeviceTimer;

/// The device answers in order, so a token need only say that an answer is due.
struct Markers(Sender<u64>, Receiver<u64>);

impl Collector for DeviceTimer {
    const NAME: &str = "device";
    const COST: Cost = Cost::User;
    const READS_SITE: bool = false;
    type Reader = Markers;

    fn create(setup: &mut Setup) -> Result<Self> {
        setup.declare(Metric::counter("device-time", "ns", "Time on the device").scope(Scope::Device));
        Ok(Self)
    }

    fn reader(&self) -> Result<Markers> {
        let (reply, times) = channel();
        Ok(Markers(reply, times))
    }
}

impl Reader for Markers {
    const DEFERS: bool = true;

    fn start(&mut self, _: &Call, slots: &mut [Slot]) -> Result<()> {
        QUEUE.send(Job::Marker(self.0.clone())).ok().context("the device is gone")?;
        slots[0].defer(0);
        Ok(())
    }

    fn resolve(&mut self, rows: &mut [&mut [Slot]]) -> Result<()> {
        for row in rows {
            row[0].set(self.1.recv()?);
        }
        Ok(())
    }
}

opmeter_sdk::export!(DeviceTimer);

#[test]
fn a_call_returns_before_its_kernel_ends_and_still_gets_the_kernels_time() -> Result<()> {
    use opmeter::{Config, Profiler};
    let profiler = Profiler::new(Config::new().collector(opmeter_sdk::entry!(DeviceTimer)).metrics(["device-time"]))?;
    let (site, (open_gate, gate)) = (profiler.site("launch", "launch", "worker0"), channel());
    let run = profiler.begin_run();
    let began = Instant::now();
    profiler.start(&site);
    QUEUE.send(Job::Gate(gate)).ok().context("the device is gone")?;
    device_launch(5000);
    profiler.stop()?;
    let on_the_host = began.elapsed();
    // Had a hook waited for the device, the gate would have timed out by now, and nobody would receive this.
    open_gate.send(())?;
    run.end();

    let values = &profiler.report().rows[0].values;
    assert!(values["device-time"].sum >= Some(5_000_000));
    assert!(values["duration"].sum.is_some_and(|sum| sum as f64 <= 1.001 * on_the_host.as_nanos() as f64));
    Ok(())
}
