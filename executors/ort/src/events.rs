//! From ORT's events to the profiler's calls.
//!
//! An event is named only when it ends. So an outermost one is begun as a run and any other as a
//! call, and what turns out to be neither is cancelled.

use crate::api::Event;
use hashbrown::HashMap;
use opmeter_core::{Profiler, Site, lock};
use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// Past this, the profiler has long been folding new shapes into one row.
const MOST_REMEMBERED: usize = 200_000;

thread_local! {
    /// For each open event, the session that it belongs to.
    static OPEN: RefCell<Vec<*const Session>> = const { RefCell::new(Vec::new()) };
    /// In parallel mode, ORT runs nodes on threads of its own, with no event around them.
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

/// A profiler, as ORT's sessions use it.
pub struct Session {
    /// The profiler.
    pub profiler: Arc<Profiler>,
    pub(crate) has_events: AtomicBool,
    sites: Mutex<Sites>,
}

/// Sites by the texts of their events.
#[derive(Default)]
struct Sites {
    /// A buffer, so that a look-up allocates nothing.
    key: Vec<u8>,
    sites: HashMap<Vec<u8>, Site>,
}

impl Session {
    pub(crate) fn new(profiler: Arc<Profiler>) -> Self {
        profiler.describe("executor", "onnxruntime");
        Self { profiler, has_events: AtomicBool::new(false), sites: Mutex::default() }
    }

    /// False when no session kept the provider, or none has ORT's profiling on.
    pub fn has_events(&self) -> bool {
        self.has_events.load(Relaxed)
    }

    pub(crate) fn start(&self) {
        let is_outermost = OPEN.with_borrow_mut(|open| {
            open.push(self);
            open.len() == 1 || open[open.len() - 2] != self
        });
        if is_outermost && !IS_WORKER.get() {
            self.has_events.store(true, Relaxed);
            std::mem::forget(self.profiler.begin_run());
        }
        self.profiler.start_unnamed();
    }

    pub(crate) fn stop(&self, event: &Event<'_>) -> opmeter_core::Result<()> {
        let is_node = event.is_node();
        let stopped = if is_node { self.profiler.stop_as(|| self.site(event)) } else { self.profiler.cancel() };
        let is_outermost =
            OPEN.with_borrow_mut(|open| open.pop().is_some() && open.last() != Some(&std::ptr::from_ref(self)));
        if is_outermost && !IS_WORKER.get() {
            IS_WORKER.set(is_node);
            if is_node {
                self.profiler.end_run_as_loose()
            } else {
                self.profiler.end_run(event.text(None) == b"model_run")?
            }
        }
        stopped
    }

    fn site(&self, event: &Event<'_>) -> Site {
        let texts = [None, Some(c"op_name"), Some(c"provider"), Some(c"input_type_shape")].map(|key| event.text(key));
        let Sites { key, sites } = &mut *lock(&self.sites);
        key.clear();
        texts.iter().for_each(|text| key.extend(text.iter().chain(&[0])));
        if let Some(site) = sites.get(key) {
            return site.clone();
        }
        let [name, op, provider, shapes] = texts.map(String::from_utf8_lossy);
        let mut device = "cpu0".into();
        if provider != "CPUExecutionProvider" {
            device = format!("{provider} (host side)");
            self.profiler
                .note(format!("nodes on {provider} show what the host spent on them, and not what their device did"));
        }
        let site = self.profiler.site_with_shapes(
            name.strip_suffix("_kernel_time").unwrap_or(&name),
            &op,
            &device,
            &respell(&shapes),
        );
        if sites.len() < MOST_REMEMBERED {
            sites.insert(key.clone(), site.clone());
        }
        site
    }
}

/// `[{"float":[1,64]}]` becomes `float32[1, 64]`, as for the other executors.
fn respell(shapes: &str) -> String {
    let Ok(tensors) = serde_json::from_str::<Vec<std::collections::BTreeMap<String, Vec<i64>>>>(shapes) else {
        return shapes.into();
    };
    let spell = |(dtype, shape): (&String, &Vec<i64>)| match dtype.as_str() {
        "float" => format!("float32{shape:?}"),
        "double" => format!("float64{shape:?}"),
        _ => format!("{dtype}{shape:?}"),
    };
    tensors.iter().flatten().map(spell).collect::<Vec<_>>().join(", ")
}
