//! What is known about a site.

use super::details::CallDetails;
use super::shapes::Shapes;
use crate::work::Work;
use opmeter_sdk::host::{OwnedNode, OwnedSite, SiteTexts};
use std::mem::ManuallyDrop;
use std::sync::{Arc, OnceLock};

/// A site's number in its profiler. Sites are numbered in the order in which they were interned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SiteId(pub usize);

impl SiteId {
    /// Stands for a whole run, which the log and the statistics treat as the outermost call.
    pub const RUN: Self = Self(0);
    /// Takes the calls of every name past the limit on names.
    pub const OTHER_ROWS: Self = Self(1);
}

/// What a site does with the tensors that it is called with. Their shapes choose the row either way.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum TensorUse {
    /// It reads and writes them, so collectors are shown them.
    #[default]
    Computes,
    /// It only allocates them or hands them on. They may hold stale data, so collectors are shown none.
    PassesOn,
}

/// An executor's description of a site. Its name, operator and device tell it from other sites.
#[derive(Clone, Debug, Default)]
pub struct SiteInfo {
    /// The node's or kernel's name.
    pub name: String,
    /// The operator type.
    pub op: String,
    /// Such as `cpu0` or `cuda1`.
    pub device: String,
    /// Its path in the model's structure, outermost first.
    pub layer: Vec<String>,
    /// The name and value of each attribute of its node.
    pub attributes: Vec<(String, String)>,
    /// What it does with its tensors.
    pub tensor_use: TensorUse,
}

impl SiteInfo {
    /// A site that computes on its tensors, with no layer.
    pub fn new(name: &str, op: &str, device: &str) -> Self {
        Self { name: name.into(), op: op.into(), device: device.into(), ..Self::default() }
    }
}

/// An interned site.
pub struct SiteData {
    pub id: SiteId,
    /// The id of the session that interned it.
    pub owner: u64,
    /// The record that collectors see.
    pub abi: OwnedSite,
    /// Shared by the sites that differ only in their shapes.
    pub info: Arc<SiteInfo>,
    pub shapes: Shapes,
    /// That of each call, once its adapter has stated it. A site that takes the calls past a limit has none.
    pub work: OnceLock<Work>,
    /// Those of each call, where its adapter has stated them once for all.
    pub details: OnceLock<Arc<CallDetails>>,
}

impl SiteData {
    pub fn new(id: SiteId, owner: u64, info: Arc<SiteInfo>, shapes: Shapes) -> Self {
        let texts = SiteTexts { name: &info.name, op: &info.op, device: &info.device, shapes: shapes.text() };
        let mut abi = OwnedSite::new(id.0, texts);
        abi.node = OwnedNode::new(&info.layer, &info.attributes).map(Box::new);
        Self { id, owner, abi, info, shapes, work: OnceLock::new(), details: OnceLock::new() }
    }

    pub fn is_overflow(&self) -> bool {
        self.id == SiteId::OTHER_ROWS || matches!(self.shapes, Shapes::Overflow(_))
    }
}

/// A place that calls are made from. Get it once from [`Profiler::site`](crate::Profiler::site), and keep it.
#[derive(Clone)]
pub struct Site(pub(crate) Arc<SiteData>);

#[doc(hidden)]
impl Site {
    /// What the executor said about it.
    pub fn info(&self) -> &SiteInfo {
        &self.0.info
    }

    /// Whether it takes the calls past a limit, and so stands for many different shapes or names.
    pub fn is_overflow(&self) -> bool {
        self.0.is_overflow()
    }

    /// States the work of each of its calls that has no tensors.
    pub fn set_work(&self, work: Work) {
        if !self.is_overflow() {
            self.0.work.get_or_init(|| work);
        }
    }

    /// States the details of all its calls, which then need none at their stops. Returns false, changing nothing, if it
    /// has other details already or takes the calls past a limit.
    pub fn set_details(&self, details: &Arc<CallDetails>) -> bool {
        let is_set = !self.is_overflow() && self.0.details.get_or_init(|| Arc::clone(details)) == details;
        if is_set {
            self.set_work(details.work);
        }
        is_set
    }

    /// A pointer for C, which is valid for as long as the profiler.
    pub fn as_raw(&self) -> *const () {
        Arc::as_ptr(&self.0).cast()
    }

    /// # Safety
    /// `raw` came from `as_raw`, and its profiler is alive.
    #[inline]
    pub unsafe fn borrow_raw(raw: *const ()) -> ManuallyDrop<Self> {
        // SAFETY: the profiler holds a reference count, and this copy never gives one up.
        ManuallyDrop::new(Self(unsafe { Arc::from_raw(raw.cast()) }))
    }
}
