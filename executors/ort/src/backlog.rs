//! The statistics that a thread pool piles up in runs that are not profiled.
//!
//! Once a pool has been profiled, it leaves a number with the calling thread for each parallel loop of every run. The
//! next profiled node on that thread turns them all into text, inside its own window. The Python package has a node of
//! its own take them first, but can do that only on the thread that asks for a run.

use crate::api::Event;
use opmeter_core::Profiler;

/// So many numbers take about as long to write as the rest of a node's event.
const MOST_HARMLESS_LOOPS: usize = 200;

/// Says so in the report if a node has paid for such a pile.
pub fn note_backlog(event: &Event<'_>, profiler: &Profiler) {
    if parallel_loops(event) > MOST_HARMLESS_LOOPS {
        profiler.note(format!(
            "`{}` is too high: ONNX Runtime wrote up its thread pool's statistics there, with those of the runs that were not profiled; to avoid that, profile every run, or use one thread",
            event.node_name()
        ));
    }
}

/// The length of the list in `{"main_thread": {..., "block_size": [1, 1, 4], ...`, which is that text's only list.
fn parallel_loops(event: &Event<'_>) -> usize {
    let statistics = event.argument(c"thread_scheduling_stats");
    let list = statistics.split(|&byte| byte == b'[' || byte == b']').nth(1).unwrap_or_default();
    list.split(|&byte| byte == b',').count()
}
