//! One of ONNX Runtime's sessions, which is one model of its profiler.

use crate::api::Api;
use crate::attached::Attached;
use crate::graph::Graph;
use crate::sites::NodeSites;
use opmeter_core::{Profiler, lock};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

/// Who makes a session's runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    /// The Python package, which asks before each run whether to profile it, and says afterwards how it ended.
    Package,
    /// A program that turns profiling on by itself. All that is known of its runs comes from their events.
    Program,
}

pub struct Session {
    pub api: &'static Api,
    pub attached: Arc<Attached>,
    pub caller: Caller,
    pub sites: Mutex<NodeSites>,
    /// From its graph, while it is being set up.
    wanted_name: Mutex<String>,
    model: OnceLock<String>,
    has_listener: AtomicBool,
    /// Whether ONNX Runtime's profiling is on for the whole session. It then cannot be turned on for a single run.
    pub is_profiled_whole: AtomicBool,
    /// Whether any node has run with profiling on.
    pub has_profiled_node: AtomicBool,
    pub open_runs: AtomicUsize,
    /// The most top-level nodes that one run has made on its own thread.
    pub most_nodes: AtomicUsize,
    pub has_workers: AtomicBool,
}

impl Session {
    pub fn new(api: &'static Api, attached: Arc<Attached>, caller: Caller) -> Self {
        attached.profiler.describe("onnxruntime_version", &*api.version);
        Self {
            api,
            attached,
            caller,
            sites: Mutex::default(),
            wanted_name: Mutex::new("session".into()),
            model: OnceLock::new(),
            has_listener: AtomicBool::new(false),
            is_profiled_whole: AtomicBool::new(false),
            has_profiled_node: AtomicBool::new(false),
            open_runs: AtomicUsize::new(0),
            most_nodes: AtomicUsize::new(0),
            has_workers: AtomicBool::new(false),
        }
    }

    pub fn profiler(&self) -> &Profiler {
        &self.attached.profiler
    }

    /// Takes in a graph that is being set up. The main graph comes after those inside it, so its name stays.
    pub fn saw_graph(&self, graph: Graph) {
        self.want_name(&graph.name);
        let mut sites = lock(&self.sites);
        sites.origins.add(&graph);
        sites.nodes.add(graph);
    }

    /// Tells the profiler the model's flow, if a run has just shown new nodes. Call it outside the run's window.
    pub fn describe_flow(&self) {
        if self.profiler().counts_work()
            && let Some(flow) = lock(&self.sites).origins.new_flow(self.has_workers.load(Relaxed))
        {
            self.profiler().describe_flow(self.model(), flow);
        }
    }

    /// Has no effect with an empty name, or once `model` has been called.
    pub fn want_name(&self, name: &str) {
        if !name.is_empty() {
            *lock(&self.wanted_name) = name.into();
        }
    }

    /// Its name in the report. Ask only once it has been set up.
    pub fn model(&self) -> &str {
        self.model.get_or_init(|| self.attached.claim_model_name(&lock(&self.wanted_name)))
    }

    /// Takes its wanted name with a suffix, which says what it is in a recorded process.
    pub fn name_with_suffix(&self, suffix: &str) {
        self.model.get_or_init(|| format!("{}{suffix}", lock(&self.wanted_name)));
    }

    /// Takes the name of the session that this one replaces.
    pub fn continue_model(&self, name: String) {
        self.model.get_or_init(|| name);
    }

    /// ONNX Runtime asks for one listener when it sets a session up, and for another in each run that is profiled by itself.
    pub fn new_listener(self: &Arc<Self>) -> Listener {
        let is_for_one_run = self.has_listener.swap(true, Relaxed);
        Listener {
            session: Arc::clone(self),
            is_for_one_run,
            is_set_up: is_for_one_run.into(),
            run_number: AtomicU64::new(0),
            is_measured: AtomicBool::new(false),
            worker_nodes: AtomicUsize::new(0),
        }
    }
}

/// What receives the events of one of ONNX Runtime's profiles: that of a whole session, or that of one run.
pub struct Listener {
    pub session: Arc<Session>,
    pub is_for_one_run: bool,
    /// Events before the session is set up belong to no run.
    pub is_set_up: AtomicBool,
    /// The number of the latest run that it heard of, or zero.
    pub run_number: AtomicU64,
    /// Whether that run is measured.
    pub is_measured: AtomicBool,
    /// How many of that run's top-level nodes have started on other threads.
    pub worker_nodes: AtomicUsize,
}
