//! Numbering the sites that one thread has met, so that its tables hold only those.

use super::data::SiteId;

const PAGE_LENGTH: usize = 256;
const ABSENT: u32 = u32::MAX;

/// From a site's id to its place in some table. A look-up is two loads and no hash, and a page of ids takes
/// memory only once one of them is used.
#[derive(Clone, Default)]
pub struct SiteMap {
    pages: Vec<Option<Box<[u32; PAGE_LENGTH]>>>,
}

impl SiteMap {
    #[inline(always)]
    pub fn get(&self, site: SiteId) -> Option<usize> {
        let place = self.pages.get(site.0 / PAGE_LENGTH)?.as_ref()?[site.0 % PAGE_LENGTH];
        (place != ABSENT).then_some(place as usize)
    }

    pub fn insert(&mut self, site: SiteId, place: usize) {
        let page = site.0 / PAGE_LENGTH;
        if self.pages.len() <= page {
            self.pages.resize(page + 1, None);
        }
        // The limits on sites keep every place far below `ABSENT`.
        self.pages[page].get_or_insert_with(|| Box::new([ABSENT; PAGE_LENGTH]))[site.0 % PAGE_LENGTH] = place as u32;
    }
}
