//! The `duration` metric, in nanoseconds of the monotonic clock.

mod system;
mod tsc;

use opmeter_sdk::{Call, Collector, Cost, Metric, Reader, Result, Setting, Setup, Slot, bail};
use system::monotonic;
use tsc::Tsc;

/// The `time` collector.
#[derive(Clone, Copy)]
pub struct Time(Option<Tsc>);

impl Collector for Time {
    const NAME: &str = "time";
    const DESCRIPTION: &str = "Wall-clock time";
    const COST: Cost = Cost::Clock;
    const OPTIONS: &[Setting] = &[Setting::new(
        "clock",
        "auto",
        "`auto` reads the TSC where it is reliable; `system` always calls clock_gettime",
    )];
    type Reader = Self;

    fn create(setup: &mut Setup) -> Result<Self> {
        setup.declare(Metric::counter("duration", "ns", "Wall-clock time").always());
        match setup.option::<String>("clock")?.to_lowercase().as_str() {
            "auto" => Ok(Self(Tsc::get())),
            "system" => Ok(Self(None)),
            other => bail!("option `clock` must be `auto` or `system`, not `{other}`"),
        }
    }

    fn reader(&self) -> Result<Self> {
        Ok(*self)
    }
}

impl Reader for Time {
    #[inline]
    fn start(&mut self, _: &Call, slots: &mut [Slot]) -> Result<()> {
        self.read(slots, Tsc::before_work);
        Ok(())
    }

    #[inline]
    fn stop(&mut self, _: &Call, slots: &mut [Slot]) -> Result<()> {
        self.read(slots, Tsc::after_work);
        Ok(())
    }
}

impl Time {
    /// Nothing here can unwind, so the hook needs no stack frame.
    #[inline(always)]
    fn read(&self, slots: &mut [Slot], read_tsc: impl FnOnce(&Tsc) -> u64) {
        #[inline(never)]
        extern "C" fn read_system(slot: &mut Slot) {
            slot.set(monotonic());
        }
        match (&self.0, slots) {
            (Some(tsc), [slot, ..]) => slot.set(read_tsc(tsc)),
            (None, [slot, ..]) => read_system(slot),
            _ => (),
        }
    }
}

#[cfg(test)]
mod tests {
    use opmeter_sdk::testing::Harness;

    #[test]
    fn either_clock_agrees_with_the_monotonic_clock_within_a_thousandth_over_a_second() {
        for clock in ["auto", "system"] {
            let mut harness = Harness::with(opmeter_sdk::entry!(super::Time), &[], &[("clock", clock)]).unwrap();
            let (before, mut inside) = (super::monotonic(), 0);
            let values = harness.measure(|| {
                let began = super::monotonic();
                std::thread::sleep(std::time::Duration::from_secs(1));
                inside = super::monotonic() - began;
            });
            // The true value lies between the two, however busy the machine is.
            let (ours, outside) = (values.unwrap()["duration"].unwrap(), super::monotonic() - before);
            assert!(
                ours >= 0.999 * inside as f64 && ours <= 1.001 * outside as f64,
                "{clock}: {inside} {ours} {outside}"
            );
        }
    }
}
