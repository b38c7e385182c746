use opmeter_sdk::{Context, Counters, Metric, Result};
use std::{fs::File, os::unix::fs::FileExt};

/// Each calling thread gets one of these.
struct Statm(File);

impl Counters for Statm {
    const NAME: &str = "PLUGIN_NAME";
    const METRICS: &[Metric<'_>] = &[Metric::gauge("PLUGIN_NAME.pages", "count", "Change in mapped pages")];

    fn open() -> Result<Self> {
        Ok(Self(File::open("/proc/self/statm")?))
    }

    /// Runs before and after each call, and opmeter subtracts. Write one value for each metric.
    fn read(&mut self, values: &mut [u64]) -> Result<()> {
        let mut text = [0; 128];
        let length = self.0.read_at(&mut text, 0)?;
        values[0] = str::from_utf8(&text[..length])?.split(' ').next().context("statm is empty")?.parse()?;
        Ok(())
    }
}

opmeter_sdk::export!(Statm);

#[cfg(test)]
mod tests;
