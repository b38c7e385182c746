//! The short way to write a collector.

use crate::{Call, Collector, Cost, Metric, Reader, Setup, Slot};
use anyhow::Result;
use std::marker::PhantomData;

/// "Read these counters now." Each calling thread opens its own.
pub trait Counters: Sized + 'static {
    /// The name in `METRIC@NAME`.
    const NAME: &str;
    /// What `read` reads.
    const METRICS: &[Metric<'_>];
    /// What one read costs.
    const COST: Cost = Cost::Syscall;

    /// Gets ready to read. It is also tried once up front, and an error then makes the metrics unavailable.
    fn open() -> Result<Self>;

    /// Writes one reading for each metric. It runs before and after each call.
    fn read(&mut self, values: &mut [u64]) -> Result<()>;
}

/// A [`Counters`] as a [`Collector`].
pub struct Simple<T>(PhantomData<fn() -> T>);

/// A [`Counters`] as a [`Reader`].
pub struct SimpleReader<T>(T, Vec<u64>);

impl<T: Counters> Collector for Simple<T> {
    const NAME: &str = T::NAME;
    const COST: Cost = T::COST;
    const READS_SITE: bool = false;
    type Reader = SimpleReader<T>;

    fn create(setup: &mut Setup) -> Result<Self> {
        let failure = T::open().err().map(|why| format!("{why:#}"));
        for &metric in T::METRICS {
            setup.declare(failure.as_ref().map_or(metric, |why| metric.unavailable(why)));
        }
        Ok(Self(PhantomData))
    }

    fn reader(&self) -> Result<Self::Reader> {
        Ok(SimpleReader(T::open()?, vec![0; T::METRICS.len()]))
    }
}

impl<T: Counters> Reader for SimpleReader<T> {
    fn start(&mut self, _: &Call, slots: &mut [Slot]) -> Result<()> {
        self.0.read(&mut self.1)?;
        slots.iter_mut().zip(&self.1).for_each(|(slot, &value)| slot.set(value));
        Ok(())
    }
}
