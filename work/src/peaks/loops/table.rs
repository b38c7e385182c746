//! What the probe needs from a set of instructions.

/// The bytes that one turn of a sweep takes from each of its four streams.
pub const LINE: usize = 64;

/// Reads a line from each of four addresses, writes it back to the first `stores` of them, and moves them all on by
/// `step` bytes, `turns` times. `stores` is 0, 2 or 4.
///
/// # Safety
/// Each line that this reaches is aligned, and is the caller's to write. `turns` is above zero.
type Sweep = unsafe fn(streams: [*mut u8; 4], step: usize, turns: usize, stores: usize);

/// The loops for one set of instructions.
#[derive(Clone, Copy)]
pub struct Loops {
    /// Makes this many turns, above zero, of independent multiply-adds.
    pub multiply: fn(turns: usize),
    pub flops_in_a_turn: u64,
    pub sweep: Sweep,
    /// Takes these bytes out of every cache.
    pub evict: fn(bytes: &[u8]),
}
