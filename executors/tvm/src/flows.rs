//! Finding the flow of a VM's function, by watching which buffers the kernels of one run take and write.

use opmeter_core::{Flow, PerProcess, Profiler, Site, Step, lock};
use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

/// A run with more kernel calls than this has a long loop, and gets no flow.
const MOST_STEPS: usize = 100_000;

pub struct Flows {
    is_watching: AtomicBool,
    watched: Mutex<Watched>,
    /// The models that have one. After a fork, the VM can have another profiler.
    described: PerProcess<Mutex<HashSet<String>>>,
}

#[derive(Default)]
struct Watched {
    steps: Vec<Step>,
    /// For the address of each buffer, the step that wrote it last.
    writers: HashMap<u64, usize>,
}

impl Flows {
    pub fn new() -> Self {
        Self { is_watching: AtomicBool::new(false), watched: Mutex::default(), described: PerProcess::empty() }
    }

    fn described(&self) -> MutexGuard<'_, HashSet<String>> {
        lock(self.described.get_or_make(|_| Mutex::default()))
    }

    /// Call it before a run. Returns whether that run is watched, and so needs `end`.
    pub fn begin(&self, model: &str) -> bool {
        !self.described().contains(model) && !self.is_watching.swap(true, Relaxed)
    }

    #[inline(always)]
    pub fn is_watching(&self) -> bool {
        self.is_watching.load(Relaxed)
    }

    /// `buffers` are the addresses of a kernel's tensors, of which the last is its output.
    #[cold]
    pub fn saw_kernel(&self, site: &Site, mut buffers: Vec<u64>) {
        let Watched { steps, writers } = &mut *lock(&self.watched);
        let Some(output) = buffers.pop().filter(|_| steps.len() < MOST_STEPS) else { return };
        let inputs = Vec::from_iter(buffers.iter().filter_map(|buffer| writers.get(buffer).copied()));
        for &input in &inputs {
            steps[input].is_result = false;
        }
        // What is overwritten before any kernel has taken it was no result.
        if let Some(overwritten) = writers.insert(output, steps.len()) {
            steps[overwritten].is_result = false;
        }
        steps.push(Step { site: site.clone(), inputs, is_result: true });
    }

    /// Ends a run that was watched. `results` are the addresses of the tensors that it returned; `None` if it
    /// failed, or was made without the hook.
    pub fn end(&self, profiler: &Profiler, model: &str, results: Option<Vec<u64>>) {
        self.is_watching.store(false, Relaxed);
        let Watched { mut steps, writers } = std::mem::take(&mut *lock(&self.watched));
        let Some(results) = results else { return };
        for writer in results.iter().filter_map(|buffer| writers.get(buffer)) {
            steps[*writer].is_result = true;
        }
        self.described().insert(model.into());
        if steps.len() < MOST_STEPS {
            // Only the last output of a kernel is followed.
            let is_estimate = steps.iter().any(|step| step.site.info().op == "split");
            profiler.describe_flow(model, Flow { steps, is_estimate });
        }
    }
}
