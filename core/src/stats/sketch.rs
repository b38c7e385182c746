//! The distribution of a row's calls, for its median and p99.

use crate::quantiles::{nearest_rank, rank};

/// Quantiles are exact up to this many values.
const EXACT_VALUES: usize = 128;
/// Each power of two is split into this power of two of buckets, so a bucket's middle is within 2% of its values.
const PRECISION: u32 = 5;
const ALL_BUCKETS: usize = (64 - PRECISION as usize + 1) << PRECISION;

#[derive(Clone)]
pub enum Sketch {
    /// The values themselves, oldest first.
    Exact(Vec<i64>),
    Buckets(Buckets),
    /// Buckets cannot hold a negative value, nor give back the values of a run that is discarded.
    Lost,
}

impl Default for Sketch {
    fn default() -> Self {
        Self::Exact(Vec::new())
    }
}

impl Sketch {
    pub fn add(&mut self, value: i64) {
        match self {
            Self::Exact(values) if values.len() < EXACT_VALUES => values.push(value),
            Self::Exact(values) => {
                let values = std::mem::take(values);
                *self = Self::Buckets(Buckets::new());
                for value in values.into_iter().chain([value]) {
                    self.add(value);
                }
            }
            Self::Buckets(buckets) if value >= 0 => *buckets.count_mut(bucket_of(value as u64)) += 1,
            Self::Buckets(_) | Self::Lost => *self = Self::Lost,
        }
    }

    /// Adds the oldest `count` values of `other`. If it has buckets, later values cannot be told apart and come too.
    pub fn merge(&mut self, other: &Self, count: u64) {
        match (&mut *self, other) {
            _ if count == 0 => (),
            (_, Self::Exact(values)) => {
                for &value in values.iter().take(count as usize) {
                    self.add(value);
                }
            }
            (Self::Exact(_), Self::Buckets(_)) => {
                let own = std::mem::replace(self, other.clone());
                self.merge(&own, u64::MAX);
            }
            (Self::Buckets(own), Self::Buckets(other)) => {
                for (bucket, count) in (other.first..).zip(&other.counts) {
                    *own.count_mut(bucket) += count;
                }
            }
            (_, Self::Lost) | (Self::Lost, _) => *self = Self::Lost,
        }
    }

    /// The least value that `part` of the values do not exceed.
    pub fn quantile(&self, part: f64) -> Option<i64> {
        match self {
            Self::Exact(values) => {
                let mut sorted = values.clone();
                sorted.sort_unstable();
                nearest_rank(&sorted, part)
            }
            Self::Buckets(buckets) => buckets.quantile(part),
            Self::Lost => None,
        }
    }
}

/// Counts of values in buckets that grow with the value. Only those between the least and the greatest value are
/// written, which is a few hundred bytes for most rows.
#[derive(Clone)]
pub struct Buckets {
    /// The bucket that `counts` starts at.
    first: usize,
    counts: Vec<u64>,
}

#[inline(always)]
fn bucket_of(value: u64) -> usize {
    let shift = (value | 1 << PRECISION).ilog2() - PRECISION;
    ((shift as usize) << PRECISION) + (value >> shift) as usize
}

fn middle_of(bucket: usize) -> i64 {
    let shift = (bucket >> PRECISION).saturating_sub(1);
    let least = ((bucket - (shift << PRECISION)) as i64) << shift;
    least + ((1 << shift) - 1) / 2
}

impl Buckets {
    fn new() -> Self {
        // Room for every bucket, so that a slow call later on allocates nothing. Memory that is never written costs none.
        Self { first: 0, counts: Vec::with_capacity(ALL_BUCKETS) }
    }

    /// The count of this value's bucket, if that lies between the least and the greatest so far.
    #[inline(always)]
    pub fn known_count_mut(&mut self, value: u64) -> Option<&mut u64> {
        self.counts.get_mut(bucket_of(value).wrapping_sub(self.first))
    }

    fn count_mut(&mut self, bucket: usize) -> &mut u64 {
        if self.counts.is_empty() {
            self.first = bucket;
        }
        if bucket < self.first {
            let added = self.first - bucket;
            self.counts.resize(self.counts.len() + added, 0);
            self.counts.rotate_right(added);
            self.first = bucket;
        }
        let place = bucket - self.first;
        if place >= self.counts.len() {
            self.counts.resize(place + 1, 0);
        }
        &mut self.counts[place]
    }

    fn quantile(&self, part: f64) -> Option<i64> {
        let wanted = rank(self.counts.iter().sum(), part);
        let mut passed = 0;
        for (bucket, count) in (self.first..).zip(&self.counts) {
            passed += count;
            if passed >= wanted {
                return Some(middle_of(bucket));
            }
        }
        None
    }
}
