//! What a report holds about work beside its metrics: the machine's limits, and how each row stands to them.

use serde::{Deserialize, Serialize};

/// What a machine can do with some number of threads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Peaks {
    /// How many threads worked at once.
    pub threads: u32,
    /// Billions of float32 operations in a second, where a multiply-add is two.
    pub gflops: f64,
    /// Its caches from the nearest to the farthest, and then its memory.
    pub levels: Vec<MemoryLevel>,
    /// The nanoseconds that one thread loses when it first writes to a page of fresh memory.
    pub page_fault: f64,
}

/// A cache, or the memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct MemoryLevel {
    /// Such as `L2`, or `memory`.
    pub name: String,
    /// How much of it the threads have together. `None` for the memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    /// GB/s when they only read.
    pub read: f64,
    /// GB/s read and written together, when they do both.
    pub read_write: f64,
}

/// What sort of work an operator does. It decides which limits apply, and what is worth trying.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
#[doc(hidden)]
pub enum WorkKind {
    /// A product, convolution or attention in float32.
    Product,
    /// The same in integers or in another float type, for which no peak is measured.
    OtherProduct,
    /// A few plain operations for each element: sums, comparisons, normalisation, pooling.
    Arithmetic,
    /// A function such as `exp` for each element. It counts as one operation, and takes many.
    Transcendental,
    /// Taking or replacing a part of a tensor.
    Indexing,
    /// Copying, rearranging or converting a tensor.
    Movement,
    /// Nothing: a view of a tensor, or bookkeeping.
    View,
    /// Whatever the user says that a function does.
    Given,
    /// There is no formula for it.
    #[default]
    Unknown,
}

/// The work of a row's mean call, beside what its metrics say.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
#[doc(hidden)]
pub struct RowWork {
    /// Its sort.
    pub kind: WorkKind,
    /// The part of `work.bytes` that is the model's constants.
    pub weight_bytes: f64,
    /// The part of `work.bytes` that is written, where that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub written_bytes: Option<f64>,
    /// The least time that it could take. `None` without the machine's peaks, and on another device.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub floor: Option<Floor>,
}

/// The least time that a call could take at each of the machine's limits. The longer one applies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
#[doc(hidden)]
pub struct Floor {
    /// Nanoseconds for its arithmetic. `None` if that is not known, or is not of the sort whose peak was measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compute: Option<f64>,
    /// Nanoseconds for its bytes, if they are known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<f64>,
    /// The name of the level in which most of `memory` is spent.
    #[serde(default)]
    pub level: String,
}
