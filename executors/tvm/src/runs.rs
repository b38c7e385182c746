//! Marking a VM's runs, and taking the hook out of the VM for those that are not measured.
//!
//! The VM's hook sees calls and not runs. Marking runs here keeps Python and the network out of every total.

use crate::callees::Hook;
use crate::ffi::{self, Any, Owned, Result};
use crate::instrument::Instrument;
use opmeter_core::lock;
use opmeter_job::Control;
use opmeter_recording::Held;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// The VM's function that runs the function named by its first argument, on the inputs that were set.
const INVOKE_STATEFUL: &str = "invoke_stateful";

/// A profiler on one VM. It does not keep the VM alive.
pub struct Attached {
    pub profiler: Arc<Held>,
    /// What follows a function's name in that of its model.
    model_suffix: String,
    is_detached: AtomicBool,
    instrument: Arc<Instrument>,
    /// The instrument as a function of TVM's.
    hook: Owned,
    slot: Mutex<Slot>,
}

/// What the VM's one instrument slot holds.
#[derive(Clone, Copy, PartialEq)]
enum Slot {
    OurHook,
    /// Nothing, during a run that is left out.
    Emptied,
    /// Whatever the user has put there, which must stay.
    Users,
}

/// A function of a VM's module.
pub struct VmFunction {
    pub name: String,
    /// From `Attached::model_of`.
    pub model: String,
    pub function: Owned,
    /// The same VM's `set_instrument`.
    pub set_instrument: Owned,
}

impl Attached {
    pub fn new(profiler: Held, model_suffix: String, records_builtins: bool) -> Result<Self> {
        let instrument = Arc::new(Instrument::new(&profiler, records_builtins));
        instrument.callees();
        let profiler = Arc::new(profiler);
        let hook = ffi::function({
            let (instrument, profiler) = (Arc::clone(&instrument), Arc::clone(&profiler));
            move |all| instrument.hook(&profiler, &Hook::of(all)?).map(|()| Owned::default())
        })?;
        Ok(Self {
            profiler,
            model_suffix,
            is_detached: AtomicBool::new(false),
            instrument,
            hook,
            slot: Mutex::new(Slot::OurHook),
        })
    }

    /// A function for the VM's instrument slot.
    pub fn hook(&self) -> Result<Owned> {
        self.hook.share()
    }

    pub fn give_up_slot(&self) {
        *lock(&self.slot) = Slot::Users;
    }

    pub fn control(&self, control: Control) -> Result<serde_json::Value> {
        if matches!(control, Control::Disable) {
            self.is_detached.store(true, Relaxed);
            // Other VMs share a recorded profiler.
            if matches!(*self.profiler, Held::Recorded(_)) {
                return Ok(serde_json::Value::Null);
            }
        }
        let answer = control.apply(&self.profiler);
        self.instrument.follow_run(&self.profiler);
        Ok(answer?)
    }

    /// The name of a function's model in the report.
    pub fn model_of(&self, function: &str) -> String {
        format!("{function}{}", self.model_suffix)
    }

    /// Calls a function as one run of the model that has its name.
    pub fn run(&self, called: &VmFunction, arguments: &[Any]) -> Result<Owned> {
        let profiler = &self.profiler;
        // The user may have kept this function after detaching, and its calls are then no business of the profiler.
        if self.is_detached.load(Relaxed) {
            return called.function.call(arguments);
        }
        profiler.cancel_calls_outside_run();
        if !profiler.is_inside_run() {
            self.instrument.forget_open_graph();
        }
        self.instrument.callees();
        let invoked =
            arguments.first().filter(|_| called.name == INVOKE_STATEFUL).map(|name| self.model_of(&name.text()));
        let (model, flows) = (invoked.as_ref().unwrap_or(&called.model), &self.instrument.flows);
        let is_watched = profiler.counts_work() && flows.begin(model);
        let run = profiler.begin_run_of(model);
        let is_measuring = profiler.is_measuring();
        let result =
            if is_measuring { called.function.call(arguments) } else { self.call_with_empty_slot(called, arguments) };
        if result.is_ok() {
            run.end()
        } else {
            drop(run)
        }
        if is_watched {
            flows.end(profiler, model, result.as_ref().ok().filter(|_| is_measuring).map(|result| buffers_in(result)));
        }
        result
    }

    /// Any instrument, even one that does nothing, triples what the VM spends on a call.
    fn call_with_empty_slot(&self, called: &VmFunction, arguments: &[Any]) -> Result<Owned> {
        let slot = *lock(&self.slot);
        if slot == Slot::Users {
            self.profiler.hook_stayed_on();
        }
        // The slot is empty already when an operator calls the VM again.
        if slot != Slot::OurHook {
            return called.function.call(arguments);
        }
        called.set_instrument.call(&[Any::default()])?;
        *lock(&self.slot) = Slot::Emptied;
        let result = called.function.call(arguments);
        if !self.is_detached.load(Relaxed) && *lock(&self.slot) == Slot::Emptied {
            called.set_instrument.call(&[*self.hook])?;
            *lock(&self.slot) = Slot::OurHook;
        }
        result
    }
}

/// The addresses of the tensors in what a function returned, which may be in nested tuples.
fn buffers_in(result: &Any) -> Vec<u64> {
    match result.tensor() {
        Some(tensor) => vec![tensor.address()],
        None => result.items().unwrap_or_default().iter().flat_map(|item| buffers_in(item)).collect(),
    }
}
