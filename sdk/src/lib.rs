//! Write a collector for opmeter, and export it as a plugin.
//!
//! ```
//! use opmeter_sdk::{Counters, Metric, Result};
//!
//! struct Reads(u64);
//!
//! impl Counters for Reads {
//!     const NAME: &str = "reads";
//!     const METRICS: &[Metric<'_>] = &[Metric::counter("reads", "count", "Times that it was read")];
//!
//!     fn open() -> Result<Self> {
//!         Ok(Reads(0))
//!     }
//!
//!     fn read(&mut self, values: &mut [u64]) -> Result<()> {
//!         self.0 += 1;
//!         values[0] = self.0;
//!         Ok(())
//!     }
//! }
//!
//! opmeter_sdk::export!(Reads);
//!
//! let mut harness = opmeter_sdk::testing::Harness::new(opmeter_sdk::entry!(Reads))?;
//! assert_eq!(harness.measure(|| ())?["reads"], Some(1.0));
//! # Ok::<(), opmeter_sdk::Error>(())
//! ```
//!
//! [`Counters`] is for "read these counters now". [`Collector`] and [`Reader`] serve the rest:
//! options, passes, tensors and values that arrive late.

pub mod abi;
mod call;
mod collector;
mod counters;
#[doc(hidden)]
pub mod export;
mod ffi;
#[doc(hidden)]
pub mod host;
mod metric;
mod reading;
mod records;
mod tensor;
pub mod testing;

pub use anyhow::{Context, Error, Result, anyhow, bail};
pub use call::{Call, Site, Slot};
pub use collector::{Collector, Cost, Notes, Reader, Setting, Setup};
pub use counters::Counters;
pub use export::Entry;
pub use metric::{Aggregation, Metric, Need, Scope};
pub use tensor::{DType, Role, Tensor};
