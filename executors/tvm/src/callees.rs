//! What the VM's hook is told about a call, and the site that it leads to.

use crate::ffi::{Any, Device, DlTensor, Result};
use opmeter_core::work::Work;
use opmeter_core::{Profiler, Site, SiteInfo, TensorType, TensorUse};
use opmeter_sdk::Tensor;
use opmeter_work::tvm_work;
use smallvec::SmallVec;
use std::borrow::Cow;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const CALL_TIR_DYN: &str = "vm.builtin.call_tir_dyn";
const RUN_OR_CAPTURE: &str = "vm.builtin.cuda_graph.run_or_capture";
/// The builtins that touch no tensor's values. Others, such as those of a key and value cache, have no formula.
const BOOKKEEPING: &str = "alloc_shape_heap alloc_storage alloc_tensor check_func_info check_prim_value_info \
    check_shape_info check_tensor_info check_tuple_info copy ensure_zero_offset make_closure make_prim_value make_shape \
    make_tuple match_prim_value match_shape null_value read_if_cond reshape shape_of tuple_getitem tuple_reset_item";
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
    /// It captures the calls of a function as a CUDA graph the first time, and replays that graph from then on.
    CudaGraph,
}

/// What tells one callee from another without reading its name.
#[derive(Clone, Copy, PartialEq)]
struct Key {
    /// Of its function, which the VM keeps the same.
    address: u64,
    device: Device,
}

impl Key {
    #[inline(always)]
    fn first_place(self) -> usize {
        (self.address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - TABLE_BITS)) as usize
    }
}

#[derive(Clone)]
pub struct Callee {
    key: Key,
    pub kind: Kind,
    pub site: Site,
}

impl Callee {
    /// That of a call with these tensors.
    pub fn work(&self, tensors: &[Tensor<'_>]) -> Work {
        let name = &self.site.info().name;
        let is_bookkeeping =
            || BOOKKEEPING.split_ascii_whitespace().any(|it| name.strip_prefix("vm.builtin.") == Some(it));
        match self.kind {
            Kind::Kernel => tvm_work(name, &Vec::from_iter(tensors.iter().map(TensorType::from))),
            Kind::Builtin if is_bookkeeping() => Work::NONE,
            // Its work is in the calls nested in it.
            Kind::Closure => Work { kind: Default::default(), ..Work::NONE },
            Kind::Builtin | Kind::Wrapper | Kind::CudaGraph => Work::default(),
        }
    }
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
        let key = Key { address: hook.function.bits(), device };
        let other;
        then(match self.table[key.first_place()].get() {
            Some(callee) if callee.key == key && callee.kind != Kind::Wrapper => callee,
            _ => {
                other = self.find_other(profiler, hook, key);
                &other
            }
        })
    }

    /// For a callee that is new, that another has taken the first place of, or that only wraps its kernel.
    #[inline(never)]
    fn find_other(&self, profiler: &Profiler, hook: &Hook<'_>, key: Key) -> Cow<'_, Callee> {
        let callee = self.look_up(key, &|| named(profiler, key, &hook.name.text(), hook));
        let (Kind::Wrapper, Some(kernel)) = (callee.kind, hook.arguments.first()) else { return callee };
        // A function's handle does not know its name. The low bit keeps it apart from a direct call of that function.
        let key = Key { address: kernel.bits() | 1, ..key };
        let name = || format!("call_tir_dyn #{}", self.unnamed.fetch_add(1, Relaxed) + 1);
        self.look_up(key, &|| named(profiler, key, &name(), hook))
    }

    /// Finds a callee, or adds it. If its part of the table is full, it is made anew each time.
    fn look_up(&self, key: Key, make: &dyn Fn() -> Callee) -> Cow<'_, Callee> {
        for at in key.first_place()..key.first_place() + 64 {
            let callee = self.table[at & ((1 << TABLE_BITS) - 1)].get_or_init(make);
            if callee.key == key {
                return Cow::Borrowed(callee);
            }
        }
        Cow::Owned(make())
    }
}

#[cold]
fn named(profiler: &Profiler, key: Key, name: &str, hook: &Hook<'_>) -> Callee {
    let (kind, op) = match name {
        CALL_TIR_DYN => (Kind::Wrapper, name),
        RUN_OR_CAPTURE => (Kind::CudaGraph, "cuda_graph"),
        _ if name.starts_with("vm.builtin.") => (Kind::Builtin, "vm.builtin"),
        _ if name.starts_with("call_tir_dyn #") => (Kind::Kernel, "call_tir_dyn"),
        _ if !hook.function.is_function() => (Kind::Closure, "vm.function"),
        // TVM numbers the kernels of one operator: `matmul`, `matmul1`.
        _ => (Kind::Kernel, name.trim_end_matches(|c: char| c.is_ascii_digit())),
    };
    let tensor_use = if kind == Kind::Kernel { TensorUse::Computes } else { TensorUse::PassesOn };
    let site = profiler.intern(&SiteInfo { tensor_use, ..SiteInfo::new(name, op, &key.device.to_string()) });
    let callee = Callee { key, kind, site };
    callee.site.set_work(callee.work(&[]));
    callee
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
        let mut views = SmallVec::<[Tensor<'a>; 16]>::new();
        for tensor in self.tensors() {
            views.push(view(tensor));
        }
        show(&views)
    }
}
