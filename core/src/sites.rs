//! Interning sites, so that a hook handles no text. A site that is called becomes a row.

use hashbrown::HashMap;
use opmeter_sdk::Tensor;
use opmeter_sdk::host::OwnedSite;
use std::sync::Arc;

const MAX_ROWS: usize = 100_000;
const MAX_SHAPES: usize = 1024;
const OTHER_SHAPES: &str = "(other shapes)";

/// The id of the site that stands for a whole run.
pub const RUN: usize = 0;
/// The id of the site that takes the calls past the limit on rows.
const OTHER_ROWS: usize = 1;

/// A place that calls are made from. Get it once from [`Profiler::site`](crate::Profiler::site), and keep it.
#[derive(Clone)]
pub struct Site(pub(crate) Arc<SiteData>);

impl Site {
    /// A pointer that is valid for as long as the profiler.
    #[doc(hidden)]
    pub fn as_raw(&self) -> *const () {
        Arc::as_ptr(&self.0).cast()
    }

    /// # Safety
    /// `raw` came from `as_raw`, and its profiler is alive.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn borrow_raw(raw: *const ()) -> std::mem::ManuallyDrop<Self> {
        // SAFETY: the profiler holds a count, and this copy never gives one up.
        std::mem::ManuallyDrop::new(Self(unsafe { Arc::from_raw(raw.cast()) }))
    }
}

pub struct SiteData {
    pub id: usize,
    /// The id of the session that interned it.
    pub owner: u64,
    pub abi: OwnedSite,
    /// Name, operator, device and shapes.
    pub key: [String; 4],
}

impl SiteData {
    pub fn new(id: usize, owner: u64, key: [&str; 4]) -> Self {
        Self { id, owner, abi: OwnedSite::new(id, key), key: key.map(String::from) }
    }

    pub fn key(&self) -> [&str; 4] {
        self.key.each_ref().map(String::as_str)
    }

    /// Whether it takes what is past a limit.
    pub fn is_overflow(&self) -> bool {
        self.id == OTHER_ROWS || self.key[3] == OTHER_SHAPES
    }

    /// What to tell the user when this site was called.
    pub fn overflow_note(&self) -> Option<String> {
        self.is_overflow().then(|| match self.id {
            OTHER_ROWS => format!("calls past the limit of {MAX_ROWS} rows are summed in the row `{}`", self.key[0]),
            _ => format!(
                "calls past the limit of {MAX_SHAPES} shapes for one name are summed in a row marked `{OTHER_SHAPES}`"
            ),
        })
    }
}

pub struct Sites {
    pub all: Vec<Arc<SiteData>>,
    ids: HashMap<[String; 4], usize>,
    /// For each name, how many shapes it has.
    shapes: HashMap<String, usize>,
    rows: usize,
}

impl Sites {
    pub fn new(owner: u64) -> Self {
        let fixed = [(RUN, "(run)"), (OTHER_ROWS, "(other rows)")];
        let all = fixed.map(|(id, name)| Arc::new(SiteData::new(id, owner, [name, name, "", ""]))).into();
        Self { all, ids: HashMap::new(), shapes: HashMap::new(), rows: 0 }
    }

    pub fn intern(&mut self, mut key: [&str; 4]) -> &Arc<SiteData> {
        let shapes = self.shapes.get(key[0]).copied();
        let has_shapes = !key[3].is_empty();
        if has_shapes && shapes >= Some(MAX_SHAPES) && !self.ids.contains_key(&key.map(String::from)) {
            key[3] = OTHER_SHAPES;
        }
        let owned = key.map(String::from);
        if let Some(&id) = self.ids.get(&owned) {
            return &self.all[id];
        }
        // A site with no shapes is usually called with tensors. Its first shapes then take its place as a row.
        let is_new_row = !(has_shapes && shapes == Some(0));
        if is_new_row && self.rows >= MAX_ROWS {
            return &self.all[OTHER_ROWS];
        }
        self.rows += usize::from(is_new_row);
        *self.shapes.entry_ref(key[0]).or_default() += usize::from(has_shapes);
        let id = self.all.len();
        self.ids.insert(owned, id);
        self.all.push(Arc::new(SiteData::new(id, self.all[RUN].owner, key)));
        &self.all[id]
    }
}

pub fn shapes_text(tensors: &[Tensor<'_>]) -> String {
    tensors.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

/// One thread's memory of the shapes that each site was called with. It compares integers only.
#[derive(Default)]
pub struct ShapeCache(Vec<Seen>);

#[derive(Default)]
struct Seen {
    last: Vec<i64>,
    last_row: Option<*const SiteData>,
    all: HashMap<Vec<i64>, *const SiteData>,
    /// Where new shapes go once a limit is reached.
    overflow: Option<*const SiteData>,
}

#[inline(always)]
fn head(tensor: &Tensor<'_>) -> i64 {
    let dtype = tensor.dtype();
    i64::from(dtype.code)
        | i64::from(dtype.bits) << 8
        | i64::from(dtype.lanes) << 16
        | (tensor.shape().len() as i64) << 32
}

impl ShapeCache {
    /// The row of `site` with these tensors. `intern` is called for shapes that this thread has not seen.
    #[inline(always)]
    pub fn row(
        &mut self,
        site: &SiteData,
        tensors: &[Tensor<'_>],
        intern: impl FnOnce([&str; 4]) -> Arc<SiteData>,
    ) -> *const SiteData {
        if let Some(Seen { last, last_row: Some(row), .. }) = self.0.get(site.id)
            && is_same(last, tensors)
        {
            return *row;
        }
        self.look_up(site, tensors, intern)
    }

    #[inline(never)]
    fn look_up(
        &mut self,
        site: &SiteData,
        tensors: &[Tensor<'_>],
        intern: impl FnOnce([&str; 4]) -> Arc<SiteData>,
    ) -> *const SiteData {
        if self.0.len() <= site.id {
            self.0.resize_with(site.id + 1, Seen::default);
        }
        let seen = &mut self.0[site.id];
        seen.last.clear();
        for tensor in tensors {
            seen.last.push(head(tensor));
            seen.last.extend(tensor.shape());
        }
        let known = seen.all.get(&seen.last).copied().or(seen.overflow);
        *seen.last_row.insert(known.unwrap_or_else(|| {
            let [name, op, device, _] = site.key();
            let row = intern([name, op, device, &shapes_text(tensors)]);
            if row.is_overflow() {
                seen.overflow = Some(Arc::as_ptr(&row));
            }
            seen.all.insert(seen.last.clone(), Arc::as_ptr(&row));
            Arc::as_ptr(&row)
        }))
    }
}

#[inline(always)]
fn is_same(mut last: &[i64], tensors: &[Tensor<'_>]) -> bool {
    for tensor in tensors {
        let Some((own, rest)) = last.split_at_checked(1 + tensor.shape().len()) else { return false };
        // A loop, since a call to `memcmp` costs more than a few dimensions do.
        if own[0] != head(tensor) || own[1..].iter().zip(tensor.shape()).any(|(a, b)| a != b) {
            return false;
        }
        last = rest;
    }
    last.is_empty()
}
