//! Numbering the sites that one thread has met, so that its tables hold only those.

use super::data::SiteId;
use hashbrown::HashMap;

/// Few models have more sites than this, and a list for them all takes 32 KiB at most.
const LISTED_IDS: usize = 8192;
const ABSENT: u32 = u32::MAX;

/// From a site's id to its place in some table. Low ids take one load, and any others take memory only when used.
#[derive(Clone, Default)]
pub struct SiteMap {
    /// By id.
    listed: Vec<u32>,
    others: HashMap<SiteId, usize>,
}

impl SiteMap {
    /// For fast paths: the place of a site with a low id. A site that has no place may get `u32::MAX`, so the caller
    /// must check the result against the length of its table.
    #[inline(always)]
    pub fn place_or_beyond(&self, site: SiteId) -> Option<usize> {
        self.listed.get(site.0).map(|&place| place as usize)
    }

    #[inline(always)]
    pub fn get(&self, site: SiteId) -> Option<usize> {
        if site.0 < LISTED_IDS {
            self.place_or_beyond(site).filter(|&place| place != ABSENT as usize)
        } else {
            self.others.get(&site).copied()
        }
    }

    pub fn insert(&mut self, site: SiteId, place: usize) {
        if site.0 >= LISTED_IDS {
            self.others.insert(site, place);
            return;
        }
        if self.listed.len() <= site.0 {
            self.listed.resize(site.0 + 1, ABSENT);
        }
        // The limits on sites keep every place far below `ABSENT`.
        self.listed[site.0] = place as u32;
    }
}
