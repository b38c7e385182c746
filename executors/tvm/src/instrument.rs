//! From the VM's hook to the profiler's calls.
//!
//! The VM calls `instrument(function, name, is_before, result, arguments...)`. An integer returned
//! from the first call could skip the operator, so nothing is ever returned.

use crate::callees::{Callees, Hook, Kind};
use crate::ffi::{Device, DlTensor, Result, fence};
use crate::flows::Flows;
use opmeter_core::{PerProcess, Profiler, lock};
use opmeter_sdk::Need;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

pub struct Instrument {
    /// Made at the first call. After a fork, the VM can have another profiler.
    callees: PerProcess<Callees>,
    pub flows: Flows,
    records_builtins: bool,
    /// Whether any pass needs tensors.
    may_need_tensors: bool,
    /// The address of the CUDA graph's builtin while the VM is inside it, and otherwise zero. A VM runs on one
    /// thread at a time.
    open_graph: AtomicU64,
    /// The device of the latest call that was on one.
    latest_device: Mutex<Device>,
    /// Whether a run that was marked by hand is open and left out, so that no hook should come.
    expects_no_hook: AtomicBool,
}

impl Instrument {
    pub fn new(profiler: &Profiler, records_builtins: bool) -> Self {
        Self {
            callees: PerProcess::empty(),
            flows: Flows::new(),
            records_builtins,
            may_need_tensors: profiler.may_need(Need::Shapes) || profiler.may_need(Need::Values),
            open_graph: AtomicU64::new(0),
            latest_device: Mutex::new(Device::FIRST_CUDA),
            expects_no_hook: AtomicBool::new(false),
        }
    }

    /// Call it before a run too, so that the table is not made inside one.
    #[inline(always)]
    pub fn callees(&self) -> &Callees {
        self.callees.get_or_make(|_| Callees::new())
    }

    /// Call it after the user has begun or ended a run by hand.
    pub fn follow_run(&self, profiler: &Profiler) {
        let is_left_out = profiler.is_enabled() && profiler.is_inside_run() && !profiler.is_measuring();
        self.expects_no_hook.store(is_left_out, Relaxed);
    }

    /// A function that was looked up before attaching is not wrapped, so nothing takes the hook out for it.
    #[cold]
    fn unexpected_hook(&self, profiler: &Profiler) {
        self.expects_no_hook.store(false, Relaxed);
        profiler.hook_stayed_on();
        profiler.note(
            "some runs that were left out paid for the VM's hook, and are not in the unprofiled latency; look each function up after attaching",
        );
    }

    /// Forgets a CUDA graph whose capture failed, and whose second hook therefore never came.
    pub fn forget_open_graph(&self) {
        self.open_graph.store(0, Relaxed);
    }

    #[inline(always)]
    pub fn hook(&self, profiler: &Profiler, hook: &Hook<'_>) -> Result<()> {
        if self.expects_no_hook.load(Relaxed) {
            self.unexpected_hook(profiler);
        }
        if self.open_graph.load(Relaxed) != 0 {
            return self.hook_inside_graph(profiler, hook);
        }
        let device = hook.device();
        if !device.is_cpu() {
            self.wait_for(device, profiler)?;
        }
        // A stop fails only when the profiler was attached in the middle of a call, and must not fail the model.
        if !hook.is_before && self.records_builtins && !self.may_need_tensors {
            let _ = profiler.stop();
            return Ok(());
        }
        self.callees().find(profiler, hook, device, |callee| {
            if callee.kind == Kind::Builtin && !self.records_builtins {
                return Ok(());
            }
            if callee.kind == Kind::CudaGraph && hook.is_before {
                return self.start_graph(profiler, hook);
            }
            if self.flows.is_watching() && callee.kind == Kind::Kernel && hook.is_before {
                self.flows.saw_kernel(&callee.site, hook.tensors().map(DlTensor::address).collect());
            }
            let is_shown = self.may_need_tensors && callee.kind == Kind::Kernel;
            hook.with_views(is_shown && profiler.needs(Need::Values), |views| {
                if hook.is_before {
                    profiler.start_counted(&callee.site, views, || callee.work(views));
                } else {
                    let _ = profiler.stop_with(if is_shown { views } else { &[] });
                }
            });
            Ok(())
        })
    }

    #[inline(never)]
    fn wait_for(&self, device: Device, profiler: &Profiler) -> Result<()> {
        if !profiler.is_measuring() {
            return Ok(());
        }
        *lock(&self.latest_device) = device;
        fence(device)
    }

    /// A graph's tensors come in a tuple. Where that has none on a device, the graph is on that of the latest call.
    #[cold]
    fn start_graph(&self, profiler: &Profiler, hook: &Hook<'_>) -> Result<()> {
        let mut device = *lock(&self.latest_device);
        for argument in hook.arguments {
            let items = argument.items()?;
            let mut devices = items.iter().filter_map(|item| Some(item.tensor()?.device));
            device = devices.find(|device| !device.is_cpu()).unwrap_or(device);
        }
        profiler.note(
            "a CUDA graph is one row, since a replay shows no kernels, and its first call also holds its capture; build without `use_cuda_graph` to see them",
        );
        self.wait_for(device, profiler)?;
        self.open_graph.store(hook.function.bits(), Relaxed);
        self.callees().find(profiler, hook, device, |callee| profiler.start(&callee.site));
        Ok(())
    }

    /// The calls inside a graph's capture are left alone: they launch nothing, and a sync would break the capture.
    #[cold]
    fn hook_inside_graph(&self, profiler: &Profiler, hook: &Hook<'_>) -> Result<()> {
        if hook.function.bits() != self.open_graph.load(Relaxed) {
            return Ok(());
        }
        if hook.is_before {
            // Graphs do not nest, so the open one has failed.
            profiler.cancel_calls_outside_run();
            return self.start_graph(profiler, hook);
        }
        self.forget_open_graph();
        let device = *lock(&self.latest_device);
        self.wait_for(device, profiler)?;
        let _ = profiler.stop();
        Ok(())
    }
}
