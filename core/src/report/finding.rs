//! What a report says about why a model is slow.

use serde::{Deserialize, Serialize};

/// One cause of lost time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Finding {
    /// The cause.
    pub kind: FindingKind,
    /// The names of the rows that it is about, slowest first.
    pub rows: Vec<String>,
    /// The most of the time that removing the cause could win, from 0 to 1.
    pub share: f64,
    /// The evidence, and what to try.
    pub text: String,
    /// In a report of several phases, the one that it is about, as `--phase` takes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
}

impl Finding {
    #[doc(hidden)]
    pub fn new(kind: FindingKind, rows: Vec<String>, share: f64, text: String) -> Self {
        Self { kind, rows, share, text, phase: None }
    }
}

/// A cause of lost time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FindingKind {
    /// The rows are limited by the machine's rate of arithmetic.
    ComputeBound,
    /// They are limited by its bandwidth.
    MemoryBound,
    /// They are far from both limits.
    BelowRoof,
    /// Their calls are so short that starting them is the cost.
    SmallCalls,
    /// They only copy, rearrange or convert data.
    DataMovement,
    /// They wait for the kernel to supply fresh memory.
    Allocation,
    /// They leave most of the threads idle.
    IdleThreads,
    /// Something else held them up, so their times say little about them.
    Disturbed,
    /// The profiler's own cost is most of the time.
    ProfilerOverhead,
}

/// Its name in JSON, such as `compute-bound`.
impl std::fmt::Display for FindingKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
