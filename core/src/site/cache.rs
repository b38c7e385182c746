//! One thread's memory of the shapes that each site was called with. It compares integers only.

use super::data::SiteData;
use super::map::SiteMap;
use super::shapes::Shapes;
use hashbrown::HashMap;
use opmeter_sdk::Tensor;
use std::sync::Arc;

#[derive(Default)]
pub struct ShapeCache {
    places: SiteMap,
    seen: Vec<Seen>,
}

/// What one site was called with. A key holds each tensor's `type_and_rank`, followed by its dimensions.
struct Seen {
    latest_key: Vec<i64>,
    latest_row: *const SiteData,
    rows: HashMap<Vec<i64>, *const SiteData>,
    overflow: Option<Overflow>,
}

/// Where new shapes go once a limit is reached.
struct Overflow {
    row: Arc<SiteData>,
    /// The `type_and_rank` of each tensor of the first call that went there from this thread.
    outline: Vec<i64>,
}

/// A tensor's element type and rank, packed into one integer.
#[inline(always)]
fn type_and_rank(tensor: &Tensor<'_>) -> i64 {
    let dtype = tensor.dtype();
    i64::from(dtype.code)
        | i64::from(dtype.bits) << 8
        | i64::from(dtype.lanes) << 16
        | (tensor.shape().len() as i64) << 32
}

#[inline(always)]
fn matches_key(mut key: &[i64], tensors: &[Tensor<'_>]) -> bool {
    for tensor in tensors {
        let head = type_and_rank(tensor);
        // The usual ranks are spelt out, since a loop or a call to `memcmp` costs more than a few dimensions do.
        key = match (tensor.shape(), key) {
            (&[a, b], [own, own_a, own_b, rest @ ..]) if (*own, *own_a, *own_b) == (head, a, b) => rest,
            (&[a, b, c], [own, own_a, own_b, own_c, rest @ ..])
                if (*own, *own_a, *own_b, *own_c) == (head, a, b, c) =>
            {
                rest
            }
            (shape, _) => match key.split_at_checked(1 + shape.len()) {
                Some((own, rest)) if own[0] == head && own[1..].iter().zip(shape).all(|(a, b)| a == b) => rest,
                _ => return false,
            },
        };
    }
    key.is_empty()
}

impl ShapeCache {
    /// The row of `site` with these tensors. `intern` is called for shapes that this thread has not seen, and
    /// must give a site that its session keeps alive. `on_unknown` is called with the row then too, and for every call
    /// past a limit on shapes.
    #[inline(always)]
    pub fn row(
        &mut self,
        site: &SiteData,
        tensors: &[Tensor<'_>],
        intern: impl FnOnce(Shapes) -> Arc<SiteData>,
        on_unknown: impl FnOnce(&SiteData),
    ) -> *const SiteData {
        if let Some(place) = self.places.place_or_beyond(site.id)
            && let Some(seen) = self.seen.get(place)
            && matches_key(&seen.latest_key, tensors)
        {
            return seen.latest_row;
        }
        self.look_up(site, tensors, intern, on_unknown)
    }

    #[inline(never)]
    fn look_up(
        &mut self,
        site: &SiteData,
        tensors: &[Tensor<'_>],
        intern: impl FnOnce(Shapes) -> Arc<SiteData>,
        on_unknown: impl FnOnce(&SiteData),
    ) -> *const SiteData {
        let place = self.places.get(site.id).unwrap_or(self.seen.len());
        if place == self.seen.len() {
            self.places.insert(site.id, place);
            self.seen.push(Seen { latest_key: Vec::new(), latest_row: site, rows: HashMap::new(), overflow: None });
        }
        let seen = &mut self.seen[place];
        seen.latest_key.clear();
        for tensor in tensors {
            seen.latest_key.push(type_and_rank(tensor));
            seen.latest_key.extend(tensor.shape());
        }
        if let Some(&row) = seen.rows.get(&seen.latest_key) {
            seen.latest_row = row;
            return row;
        }
        let row = match &seen.overflow {
            Some(overflow) => overflow.take(tensors),
            None => seen.remember(intern(Shapes::of_tensors(tensors)), tensors),
        };
        on_unknown(&row);
        if row.is_overflow() {
            // No tensors match an empty key, so the next call comes here too.
            seen.latest_key.clear();
        }
        seen.latest_row = Arc::as_ptr(&row);
        seen.latest_row
    }
}

impl Seen {
    fn remember(&mut self, row: Arc<SiteData>, tensors: &[Tensor<'_>]) -> Arc<SiteData> {
        if row.is_overflow() {
            let outline = tensors.iter().map(type_and_rank).collect();
            self.overflow = Some(Overflow { row: Arc::clone(&row), outline });
        } else {
            self.rows.insert(self.latest_key.clone(), Arc::as_ptr(&row));
        }
        row
    }
}

impl Overflow {
    fn take(&self, tensors: &[Tensor<'_>]) -> Arc<SiteData> {
        if let Shapes::Overflow(bounds) = &self.row.shapes {
            if tensors.iter().map(type_and_rank).eq(self.outline.iter().copied()) {
                bounds.include_sizes(tensors.iter().flat_map(|tensor| tensor.shape()).copied());
            } else {
                bounds.set_mixed();
            }
        }
        Arc::clone(&self.row)
    }
}
