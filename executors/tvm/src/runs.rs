//! Marking a VM's runs, and taking the hook out of the VM for those that are not measured.
//!
//! The VM's hook sees calls and not runs. Marking runs here keeps Python and the network out of every total.

use crate::callees::Hook;
use crate::ffi::{self, Any, Owned, Result};
use crate::instrument::Instrument;
use opmeter_core::Profiler;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The VM's function that runs the function named by its first argument, on the inputs that were set.
const INVOKE_STATEFUL: &str = "invoke_stateful";

/// A profiler on one VM. It does not keep the VM alive.
pub struct Attached {
    pub profiler: Arc<Profiler>,
    instrument: Arc<Instrument>,
    /// The instrument as a function of TVM's.
    hook: Owned,
    /// Whether the VM's one instrument slot holds `hook` now.
    is_in_slot: AtomicBool,
    /// Whether the user has put something else there, which must stay.
    has_lost_slot: AtomicBool,
}

/// A function of a VM's module.
pub struct VmFunction {
    pub name: String,
    pub function: Owned,
    /// The same VM's `set_instrument`.
    pub set_instrument: Owned,
}

impl Attached {
    pub fn new(profiler: Profiler, records_builtins: bool) -> Result<Self> {
        let instrument = Arc::new(Instrument::new(&profiler, records_builtins));
        let profiler = Arc::new(profiler);
        let hook = ffi::function({
            let (instrument, profiler) = (Arc::clone(&instrument), Arc::clone(&profiler));
            move |all| instrument.hook(&profiler, &Hook::of(all)?).map(|()| Owned::default())
        })?;
        Ok(Self { profiler, instrument, hook, is_in_slot: true.into(), has_lost_slot: false.into() })
    }

    /// A function for the VM's instrument slot.
    pub fn hook(&self) -> Result<Owned> {
        self.hook.share()
    }

    pub fn give_up_slot(&self) {
        self.has_lost_slot.store(true, Relaxed);
    }

    /// Calls a function as one run of the model that has its name.
    pub fn run(&self, called: &VmFunction, arguments: &[Any]) -> Result<Owned> {
        let profiler = &self.profiler;
        // The user may have kept this function after detaching, and its calls are then no business of the profiler.
        if !profiler.is_enabled() {
            return called.function.call(arguments);
        }
        profiler.cancel_calls_outside_run();
        if !profiler.is_inside_run() {
            self.instrument.forget_open_graph();
        }
        let invoked = arguments.first().filter(|_| called.name == INVOKE_STATEFUL).map(Any::text);
        let run = profiler.begin_run_of(invoked.as_ref().unwrap_or(&called.name));
        let result = if profiler.is_measuring() {
            called.function.call(arguments)
        } else {
            self.call_with_empty_slot(called, arguments)
        }?;
        run.end();
        Ok(result)
    }

    /// Any instrument, even one that does nothing, triples what the VM spends on a call.
    fn call_with_empty_slot(&self, called: &VmFunction, arguments: &[Any]) -> Result<Owned> {
        if self.has_lost_slot.load(Relaxed) {
            self.profiler.hook_stayed_on();
            return called.function.call(arguments);
        }
        // An operator may call the VM again, and the slot is empty already then.
        if !self.is_in_slot.swap(false, Relaxed) {
            return called.function.call(arguments);
        }
        called.set_instrument.call(&[Any::default()])?;
        let result = called.function.call(arguments);
        if self.profiler.is_enabled() && !self.has_lost_slot.load(Relaxed) {
            called.set_instrument.call(&[*self.hook])?;
            self.is_in_slot.store(true, Relaxed);
        }
        result
    }
}
