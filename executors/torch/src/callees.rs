//! One thread's memory of what it has called: each name in each layer, on each device.

use crate::attached::Attached;
use crate::kernels::Kernel;
use crate::layers::Layer;
use crate::layout::Device;
use crate::library::Scope;
use hashbrown::{DefaultHashBuilder, HashTable};
use opmeter_core::work::Work;
use opmeter_core::{Site, SiteInfo, TensorUse};
use opmeter_work::{Formula, TorchOperator};
use std::cell::RefCell;
use std::hash::{BuildHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

/// How autograd's engine names a step: one node, and the passing on of its gradients.
pub const STEP_PREFIX: &str = "autograd::engine::evaluate_function: ";

/// How PyTorch names a call of code from `torch.compile`.
const COMPILED_PREFIX: &str = "Torch-Compiled Region";
const HIDDEN_KERNELS: &str = "kernels that torch.compile made before the profiler was attached are hidden, and their time is in the rows around them; to show them, attach before the first call, or set TORCHINDUCTOR_CPP_ENABLE_KERNEL_PROFILE=1";

/// All that tells callees of one name apart.
#[derive(Clone, Copy)]
pub struct Key {
    pub scope: Scope,
    pub device: Device,
    pub layer: Option<&'static Layer>,
    /// Whether the layer is in the model whose run this is.
    pub is_in_own_run: bool,
}

impl Key {
    #[inline(always)]
    fn identity(&self) -> (usize, Scope, Device, bool) {
        (self.layer.map_or(0, |layer| std::ptr::from_ref(layer).addr()), self.scope, self.device, self.is_in_own_run)
    }
}

/// How the work of a callee's calls is known.
pub enum Counted {
    /// It is the same for all.
    Once(Work),
    EachCall(RefCell<Kernel>),
}

pub struct Callee {
    pub site: Site,
    pub counted: Counted,
    /// Whether it writes its first tensor without reading it, so that this may hold stale data at the start.
    pub overwrites: bool,
    name: Box<[u8]>,
    key: Key,
}

#[derive(Default)]
pub struct Callees {
    table: HashTable<Rc<Callee>>,
    hasher: DefaultHashBuilder,
}

/// Callees with one name in one layer are few, so the rest of the key is left out.
#[inline(always)]
fn hash(hasher: &DefaultHashBuilder, name: &[u8], key: &Key) -> u64 {
    let mut hasher = hasher.build_hasher();
    hasher.write(name);
    key.identity().0.hash(&mut hasher);
    hasher.finish()
}

impl Callees {
    #[inline(always)]
    pub fn get(&mut self, attached: &Attached, name: &[u8], key: Key) -> Rc<Callee> {
        let is_it = |callee: &Rc<Callee>| callee.key.identity() == key.identity() && *callee.name == *name;
        match self.table.find(hash(&self.hasher, name, &key), is_it) {
            Some(callee) => Rc::clone(callee),
            None => self.add(attached, name, key),
        }
    }

    #[cold]
    fn add(&mut self, attached: &Attached, name: &[u8], key: Key) -> Rc<Callee> {
        let callee = Rc::new(Callee::new(attached, name, key));
        // Past the limit on names, remembering more would let memory grow.
        if !callee.site.is_overflow() {
            let hash_of = |callee: &Rc<Callee>| hash(&self.hasher, &callee.name, &callee.key);
            self.table.insert_unique(hash_of(&callee), Rc::clone(&callee), hash_of);
        }
        callee
    }
}

/// Whether a node is one of PyTorch's own, such as `AddmmBackward0`. Those only call operators.
fn is_built_in_node(name: &str) -> bool {
    let unnumbered = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    name.starts_with("torch::autograd::") || unnumbered.len() < name.len() && unnumbered.ends_with("Backward")
}

impl Callee {
    fn new(attached: &Attached, name: &[u8], key: Key) -> Self {
        let op = String::from_utf8_lossy(name);
        let operator = match key.scope {
            Scope::Operator if op.starts_with(STEP_PREFIX) => TorchOperator::Bookkeeping,
            Scope::Operator => TorchOperator::named(&op, attached.found.composites.contains(&*op)),
            Scope::Node if !is_built_in_node(&op) => TorchOperator::Unknown,
            Scope::Node | Scope::Range => TorchOperator::Bookkeeping,
        };
        if op.starts_with(COMPILED_PREFIX) && attached.has_hidden_kernels.load(Relaxed) {
            attached.profiler.note(HIDDEN_KERNELS);
        }
        let layer = key.layer.map(|layer| layer.names(key.is_in_own_run)).unwrap_or_default();
        let row_name = if layer.is_empty() { op.to_string() } else { format!("{}/{op}", layer.join(".")) };
        let each_call = |formula| Counted::EachCall(RefCell::new(Kernel::new(formula, layer.clone())));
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
            site,
            counted,
            overwrites: operator == TorchOperator::Kernel(Formula::Overwrite),
            name: name.into(),
            key,
        }
    }
}
