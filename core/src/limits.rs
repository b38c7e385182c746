//! The limits that keep a profiler's memory bounded, whatever the program does. `docs/usage.md` lists them for users.

/// Metrics in one profile.
pub const MAX_METRICS: usize = 256;
/// Calls inside one another.
pub const MAX_DEPTH: usize = 1024;
/// Pairs of a model and a phase.
pub const MAX_PHASES: usize = 256;
/// Sites that differ in name, operator or device.
pub const MAX_NAMES: usize = 100_000;
/// Rows of one name that differ in their shapes.
pub const MAX_SHAPES_OF_A_NAME: usize = 1024;
/// Rows after the first of their name, over all names.
pub const MAX_FURTHER_SHAPES: usize = 100_000;
/// A name with more shapes than this probably has a dimension that grows, and would fill any limit.
pub const MANY_SHAPES: usize = 16;
/// Rows after the first `MANY_SHAPES` of their name, over all names.
pub const MAX_GROWING_SHAPES: usize = 10_000;
