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
fn case_19_host_time_and_device_time_are_separate_metrics() -> Result<()> {
    use opmeter::{Config, Profiler};
    let profiler =
        Profiler::new(Config::new().collector(opmeter_sdk::entry!(DeviceTimer)).metrics(["device-time"]).runs(21))?;
    let sites = [("launch", 5000), ("nothing", 0)].map(|(name, length)| (profiler.site(name, name, "worker0"), length));
    profiler.measure(|| {
        sites.iter().try_for_each(|(site, length)| {
            profiler.start(site);
            device_launch(*length);
            profiler.stop()
        })
    })?;
    // The least call, which a busy machine cannot make too long.
    let report = profiler.report();
    let least = |row: usize, metric: &str| report.rows[row].values[metric].min.map_or(f64::NAN, |min| min.to_f64());
    assert!(least(0, "device-time") >= 5e6);
    assert!(
        least(0, "duration") < least(0, "device-time") / 2.0 && least(1, "device-time") < least(0, "device-time") / 2.0
    );
    Ok(())
}
