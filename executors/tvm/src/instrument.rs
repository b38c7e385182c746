//! From the VM's hook to the profiler's calls.
//!
//! The VM calls `instrument(function, name, is_before, result, arguments...)`. An integer returned
//! from the first call could skip the operator, so nothing is ever returned.

use crate::ffi::{Any, Device, DlTensor, Result, fence};
use opmeter_core::{Profiler, Site};
use opmeter_sdk::{Need, Tensor};
use std::mem::MaybeUninit;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const CALL_TIR_DYN: &str = "vm.builtin.call_tir_dyn";
const TABLE_BITS: u32 = 13;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// It reads and writes its tensors.
    Kernel,
    /// It only passes tensors around, and they may hold stale data.
    Builtin,
    /// A function of the VM, whose own calls are seen too.
    Closure,
    /// It calls the kernel that is its first argument.
    Wrapper,
}

#[derive(Clone)]
pub struct Callee {
    /// The address of its name or function, which the VM keeps the same, and its device.
    key: (u64, Device),
    pub kind: Kind,
    pub site: Site,
}

/// A table that is read with no lock, and in which no text is hashed.
pub struct Callees {
    table: Box<[OnceLock<Callee>]>,
    unnamed: AtomicUsize,
}

impl Callees {
    pub fn new() -> Self {
        Self { table: (0..1 << TABLE_BITS).map(|_| OnceLock::new()).collect(), unnamed: AtomicUsize::new(0) }
    }

    /// Shows `then` what is being called.
    #[inline(always)]
    pub fn find<T>(&self, profiler: &Profiler, hook: &Hook<'_>, device: Device, then: impl FnOnce(&Callee) -> T) -> T {
        let mut spare = None;
        let mut callee = self
            .look_up((hook.function.bits(), device), &mut spare, &|key| named(profiler, key, &hook.name.text(), hook));
        let mut inner_spare = None;
        if let (Kind::Wrapper, Some(kernel)) = (callee.kind, hook.arguments.first()) {
            // A function's handle does not know its name.
            let name = || format!("call_tir_dyn #{}", self.unnamed.fetch_add(1, Relaxed) + 1);
            callee =
                self.look_up((kernel.bits() | 1, device), &mut inner_spare, &|key| named(profiler, key, &name(), hook));
        }
        then(callee)
    }

    #[inline(always)]
    fn look_up<'a>(
        &'a self,
        key: (u64, Device),
        spare: &'a mut Option<Callee>,
        make: &dyn Fn((u64, Device)) -> Callee,
    ) -> &'a Callee {
        let first = (key.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - TABLE_BITS)) as usize;
        for at in first..first + 64 {
            let callee = self.table[at & ((1 << TABLE_BITS) - 1)].get_or_init(|| make(key));
            if callee.key == key {
                return callee;
            }
        }
        spare.insert(make(key))
    }
}

#[cold]
fn named(profiler: &Profiler, key: (u64, Device), name: &str, hook: &Hook<'_>) -> Callee {
    let (kind, op) = match name {
        CALL_TIR_DYN => (Kind::Wrapper, name),
        _ if name.starts_with("vm.builtin.") => (Kind::Builtin, "vm.builtin"),
        _ if name.starts_with("call_tir_dyn #") => (Kind::Kernel, "call_tir_dyn"),
        _ if !hook.function.is_function() => (Kind::Closure, "vm.function"),
        // TVM numbers the kernels of one operator: `matmul`, `matmul1`.
        _ => (Kind::Kernel, name.trim_end_matches(|c: char| c.is_ascii_digit())),
    };
    if !key.1.is_cpu() {
        profiler.note(format!("calls on {} were fenced with TVM's stream sync: durations hold the device's work, and counters see only the host", key.1));
    }
    Callee { key, kind, site: profiler.site(name, op, &key.1.to_string()) }
}

/// The arguments of one call of the instrument.
pub struct Hook<'a> {
    pub function: &'a Any,
    name: &'a Any,
    pub is_before: bool,
    pub arguments: &'a [Any],
}

impl<'a> Hook<'a> {
    #[inline(always)]
    pub fn of(all: &'a [Any]) -> Result<Self> {
        let [function, name, is_before, _, arguments @ ..] = all else {
            return Err("the instrument needs at least four arguments".into());
        };
        Ok(Self { function, name, is_before: is_before.bits() != 0, arguments })
    }

    #[inline(always)]
    pub fn tensors(&self) -> impl Iterator<Item = &'a DlTensor> + use<'a> {
        self.arguments.iter().filter_map(Any::tensor)
    }

    #[inline(always)]
    pub fn device(&self) -> Device {
        self.tensors().map(|tensor| tensor.device).find(|device| !device.is_cpu()).unwrap_or(Device::CPU)
    }

    /// Shows the tensors to `show`. Up to 16 need no allocation.
    #[inline(always)]
    pub fn with_views<T>(&self, with_values: bool, show: impl FnOnce(&[Tensor<'a>]) -> T) -> T {
        let view = |tensor: &'a DlTensor| match with_values.then(|| tensor.bytes()).flatten() {
            // SAFETY: no kernel runs during the hook, so the bytes do not change.
            Some(bytes) => tensor.view().with_data(unsafe { &*bytes }),
            None => tensor.view(),
        };
        let mut few = [MaybeUninit::uninit(); 16];
        if self.arguments.len() > few.len() {
            return show(&self.tensors().map(view).collect::<Vec<_>>());
        }
        let count = few.iter_mut().zip(self.tensors()).map(|(slot, tensor)| _ = slot.write(view(tensor))).count();
        // SAFETY: that many were written.
        show(unsafe { std::slice::from_raw_parts(few.as_ptr().cast(), count) })
    }
}

pub struct Instrument {
    callees: Callees,
    records_builtins: bool,
    /// Whether any pass needs tensors.
    may_need_tensors: bool,
}

impl Instrument {
    /// Call it outside a run.
    pub fn new(profiler: &Profiler, records_builtins: bool) -> Self {
        Self {
            callees: Callees::new(),
            records_builtins,
            may_need_tensors: profiler.needs(Need::Shapes) || profiler.needs(Need::Values),
        }
    }

    #[inline(always)]
    pub fn hook(&self, profiler: &Profiler, hook: &Hook<'_>) -> Result<()> {
        let device = hook.device();
        if !device.is_cpu() {
            fence(device)?;
        }
        // A stop fails only when the profiler was attached in the middle of a call, and must not fail the model.
        if !hook.is_before && self.records_builtins && !self.may_need_tensors {
            let _ = profiler.stop();
            return Ok(());
        }
        self.callees.find(profiler, hook, device, |callee| {
            let is_shown = self.may_need_tensors && callee.kind == Kind::Kernel;
            if self.records_builtins || callee.kind != Kind::Builtin {
                hook.with_views(is_shown && profiler.needs(Need::Values), |views| {
                    let shown = if is_shown { views } else { &[] };
                    if hook.is_before {
                        profiler.start_showing(&callee.site, views, shown)
                    } else {
                        _ = profiler.stop_with(shown)
                    }
                });
            }
        });
        Ok(())
    }
}
