//! A profiler's table of sites, with the limits on its size.

use super::data::{SiteData, SiteId, SiteInfo};
use super::shapes::{OverflowBounds, Shapes};
use crate::limits::{MANY_SHAPES, MAX_FURTHER_SHAPES, MAX_GROWING_SHAPES, MAX_NAMES, MAX_SHAPES_OF_A_NAME};
use crate::report::OTHER_ROWS;
use hashbrown::HashMap;
use std::sync::Arc;

#[derive(PartialEq, Eq, Hash)]
struct Identity {
    name: String,
    op: String,
    device: String,
}

/// The sites that differ only in their shapes.
struct Family {
    without_shapes: SiteId,
    /// By the text of their shapes.
    with_shapes: HashMap<String, SiteId>,
    /// Takes new shapes once a limit is reached, so that every call stays under its own name.
    overflow: Option<SiteId>,
}

pub struct Sites {
    list: SiteList,
    families: HashMap<Identity, Family>,
    /// Sites with shapes that are not the first of their family.
    further_shapes: usize,
    /// Sites with shapes that came after the first `MANY_SHAPES` of their family.
    growing_shapes: usize,
}

struct SiteList {
    /// The id of the session.
    owner: u64,
    by_id: Vec<Arc<SiteData>>,
}

impl SiteList {
    fn add(&mut self, info: Arc<SiteInfo>, shapes: Shapes) -> SiteId {
        let id = SiteId(self.by_id.len());
        self.by_id.push(Arc::new(SiteData::new(id, self.owner, info, shapes)));
        id
    }

    fn get(&self, id: SiteId) -> Arc<SiteData> {
        Arc::clone(&self.by_id[id.0])
    }
}

impl Sites {
    pub fn new(owner: u64) -> Self {
        let mut list = SiteList { owner, by_id: Vec::new() };
        // In the order of `SiteId::RUN` and `SiteId::OTHER_ROWS`.
        for name in ["(run)", OTHER_ROWS] {
            list.add(Arc::new(SiteInfo::new(name, name, "")), Shapes::of(Vec::new()));
        }
        Self { list, families: HashMap::new(), further_shapes: 0, growing_shapes: 0 }
    }

    pub fn get(&self, id: SiteId) -> Arc<SiteData> {
        self.list.get(id)
    }

    /// Every site, in the order of their ids.
    pub fn all(&self) -> Vec<Arc<SiteData>> {
        self.list.by_id.clone()
    }

    /// The site of this description with these shapes, or past a limit the one that takes its calls.
    pub fn intern(&mut self, info: &SiteInfo, shapes: Shapes) -> Arc<SiteData> {
        let identity = Identity { name: info.name.clone(), op: info.op.clone(), device: info.device.clone() };
        if self.families.len() >= MAX_NAMES && !self.families.contains_key(&identity) {
            return self.list.get(SiteId::OTHER_ROWS);
        }
        let family = self.families.entry(identity).or_insert_with(|| Family {
            without_shapes: self.list.add(Arc::new(info.clone()), Shapes::of(Vec::new())),
            with_shapes: HashMap::new(),
            overflow: None,
        });
        let plain = self.list.get(family.without_shapes);
        if shapes.text().is_empty() {
            return plain;
        }
        if let Some(&id) = family.with_shapes.get(shapes.text()) {
            return self.list.get(id);
        }

        let known = family.with_shapes.len();
        let is_further = known > 0;
        let is_growing = known >= MANY_SHAPES;
        let is_past_a_limit = known >= MAX_SHAPES_OF_A_NAME
            || is_further && self.further_shapes >= MAX_FURTHER_SHAPES
            || is_growing && self.growing_shapes >= MAX_GROWING_SHAPES;
        if is_past_a_limit {
            let add_overflow =
                || self.list.add(Arc::clone(&plain.info), Shapes::Overflow(OverflowBounds::new(&shapes)));
            let id = *family.overflow.get_or_insert_with(add_overflow);
            let overflow = self.list.get(id);
            if let Shapes::Overflow(bounds) = &overflow.shapes {
                bounds.include(&shapes);
            }
            return overflow;
        }
        self.further_shapes += usize::from(is_further);
        self.growing_shapes += usize::from(is_growing);
        let text = shapes.text().to_string();
        let id = self.list.add(Arc::clone(&plain.info), shapes);
        family.with_shapes.insert(text, id);
        self.list.get(id)
    }
}
