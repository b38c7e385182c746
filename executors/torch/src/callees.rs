//! One thread's memory of what it has called: each name in each layer, on each device.

use crate::attached::Attached;
use crate::kernels::Kernel;
use crate::layers::Layer;
use crate::layout::Device;
use crate::library::Scope;
use hashbrown::HashMap;
use opmeter_core::work::Work;
use opmeter_core::{Site, SiteInfo, TensorUse};
use opmeter_work::torch::{Formula, TorchOperator};
use smallvec::SmallVec;
use std::ffi::{CStr, c_char};
use std::ops::{Index, IndexMut};
use std::sync::atomic::Ordering::Relaxed;

/// How autograd's engine names a step: one node, and the passing on of its gradients.
const STEP_PREFIX: &str = "autograd::engine::evaluate_function: ";

/// How PyTorch names a call of code from `torch.compile`.
const COMPILED_PREFIX: &str = "Torch-Compiled Region";
const HIDDEN_KERNELS: &str = "kernels that torch.compile made before the profiler was attached are hidden, and their time is in the rows around them; to show them, attach before the first call, or set TORCHINDUCTOR_CPP_ENABLE_KERNEL_PROFILE=1";

/// All that tells callees of one name apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub layer: Option<&'static Layer>,
    pub scope: Scope,
    pub device: Device,
    /// Whether the layer is in the model whose run this is.
    pub is_in_own_run: bool,
}

/// How the work of a callee's calls is known.
pub enum Counted {
    /// It is the same for all.
    Once(Work),
    EachCall(Box<Kernel>),
}

/// With its closing zero. Most names fit, and then reading one costs no further cache miss.
type Name = SmallVec<[u8; 32]>;

/// The fields that every call reads come first.
#[repr(C)]
pub struct Callee {
    name: Name,
    key: Key,
    /// The callee that came after it last time.
    next: CalleeId,
    /// Whether it is a step of autograd's engine.
    pub is_step: bool,
    /// Whether collectors are shown its tensors.
    pub computes: bool,
    /// Whether it writes its first tensor without reading it, so that this may hold stale data at the start.
    pub overwrites: bool,
    pub site: Site,
    pub counted: Counted,
}

#[derive(Clone, Copy, Default)]
pub struct CalleeId(u32);

#[derive(Default)]
pub struct Callees {
    /// In the order of their first calls, which is the order in which a run reads them.
    all: Vec<Callee>,
    ids: HashMap<(Name, Key), CalleeId>,
    latest: CalleeId,
    /// Stands for all that are past the limit on names. Remembering each would let memory grow.
    overflow: Option<CalleeId>,
}

impl Index<CalleeId> for Callees {
    type Output = Callee;

    #[inline(always)]
    fn index(&self, id: CalleeId) -> &Callee {
        &self.all[id.0 as usize]
    }
}

impl IndexMut<CalleeId> for Callees {
    #[inline(always)]
    fn index_mut(&mut self, id: CalleeId) -> &mut Callee {
        &mut self.all[id.0 as usize]
    }
}

impl Callees {
    /// A model makes its calls in the same order each time, so the callee that came next last time is tried first.
    ///
    /// # Safety
    /// `name` is C text.
    #[inline(always)]
    pub unsafe fn find(&mut self, attached: &Attached, name: *const c_char, key: Key) -> CalleeId {
        if let Some(latest) = self.all.get(self.latest.0 as usize) {
            let (id, expected) = (latest.next, &self[latest.next]);
            // SAFETY: both are C text.
            if expected.key == key && unsafe { libc::strcmp(expected.name.as_ptr().cast(), name) } == 0 {
                self.latest = id;
                return id;
            }
        }
        // SAFETY: the caller's promise.
        self.look_up(attached, unsafe { CStr::from_ptr(name) }, key)
    }

    #[inline(never)]
    fn look_up(&mut self, attached: &Attached, name: &CStr, key: Key) -> CalleeId {
        let named = (Name::from_slice(name.to_bytes_with_nul()), key);
        let id = self.ids.get(&named).copied().unwrap_or_else(|| self.add(Callee::new(attached, name, key)));
        let before = std::mem::replace(&mut self.latest, id);
        self[before].next = id;
        id
    }

    #[cold]
    fn add(&mut self, mut callee: Callee) -> CalleeId {
        let id = CalleeId(self.all.len() as u32);
        if !callee.site.is_overflow() {
            self.ids.insert((callee.name.clone(), callee.key), id);
        } else if let Some(overflow) = self.overflow {
            return overflow;
        } else {
            (callee.is_step, callee.counted, self.overflow) = (false, Counted::Once(Work::default()), Some(id));
        }
        self.all.push(callee);
        id
    }
}

/// Whether a node is one of PyTorch's own, such as `AddmmBackward0`. Those only call operators.
fn is_built_in_node(name: &str) -> bool {
    let unnumbered = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    name.starts_with("torch::autograd::") || unnumbered.len() < name.len() && unnumbered.ends_with("Backward")
}

impl Callee {
    fn new(attached: &Attached, name: &CStr, key: Key) -> Self {
        let op = name.to_string_lossy();
        let is_step = key.scope == Scope::Operator && op.starts_with(STEP_PREFIX);
        let operator = match key.scope {
            Scope::Operator if is_step => TorchOperator::Bookkeeping,
            Scope::Operator => TorchOperator::named(&op, attached.found.composites.contains(&*op)),
            Scope::Node if !is_built_in_node(&op) => TorchOperator::Unknown,
            Scope::Node | Scope::Range => TorchOperator::Bookkeeping,
        };
        if op.starts_with(COMPILED_PREFIX) && attached.has_hidden_kernels.load(Relaxed) {
            attached.profiler.note(HIDDEN_KERNELS);
        }
        let layer = key.layer.map(|layer| layer.names(key.is_in_own_run)).unwrap_or_default();
        let row_name = if layer.is_empty() { op.to_string() } else { format!("{}/{op}", layer.join(".")) };
        let each_call = |formula| Counted::EachCall(Box::new(Kernel::new(formula, layer.clone())));
        let counted = match operator {
            _ if !key.device.is_cpu() || !attached.profiler.counts_work() => Counted::Once(Work::default()),
            TorchOperator::View => Counted::Once(Work::NONE),
            TorchOperator::Bookkeeping => Counted::Once(Work::HANDED_ON),
            TorchOperator::Kernel(formula) => each_call(Some(formula)),
            TorchOperator::Unknown => each_call(None),
        };
        let tensor_use = match operator {
            TorchOperator::View | TorchOperator::Bookkeeping => TensorUse::PassesOn,
            TorchOperator::Kernel(_) | TorchOperator::Unknown => TensorUse::Computes,
        };
        let info = SiteInfo { layer, tensor_use, ..SiteInfo::new(&row_name, &op, &key.device.name()) };
        let site = attached.profiler.intern(&info);
        if let Counted::Once(work) = counted {
            site.set_work(work);
        }
        Self {
            name: Name::from_slice(name.to_bytes_with_nul()),
            key,
            next: CalleeId::default(),
            is_step,
            computes: tensor_use == TensorUse::Computes,
            overwrites: operator == TorchOperator::Kernel(Formula::Overwrite),
            site,
            counted,
        }
    }
}
