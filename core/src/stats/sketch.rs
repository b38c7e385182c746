//! The distribution of a row's calls, for its median and p99.

use crate::quantiles::{nearest_rank, rank};

/// Quantiles are exact up to this many values.
const EXACT_VALUES: usize = 128;
/// Each power of two is split into this power of two of buckets, so a bucket's middle is within 2% of its values.
const PRECISION: u32 = 5;
/// The buckets that are made at once, so that a slow call later on allocates nothing. They reach 2^40, which is
/// 18 minutes in nanoseconds, and take 4.5 KiB.
const USUAL_BUCKETS: usize = (40 - PRECISION as usize + 1) << PRECISION;

#[derive(Clone)]
pub enum Sketch {
    /// The values themselves, oldest first.
    Exact(Vec<i64>),
    Buckets(Buckets),
    /// Buckets cannot hold a negative value or 2^32 equal ones, nor give back the values of a run that is discarded.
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
            Self::Buckets(buckets) => {
                if value < 0 || !buckets.add(bucket_of(value as u64), 1) {
                    *self = Self::Lost;
                }
            }
            Self::Lost => (),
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
                if !other.counts.iter().enumerate().all(|(bucket, &count)| own.add(bucket, count)) {
                    *self = Self::Lost;
                }
            }
            (_, Self::Lost) | (Self::Lost, _) => *self = Self::Lost,
        }
    }

    /// Each value with its count. A bucket's values are taken to be its middle.
    pub fn counts(&self) -> Vec<(i64, u64)> {
        match self {
            Self::Exact(values) => values.iter().map(|&value| (value, 1)).collect(),
            Self::Buckets(buckets) => {
                let used = buckets.counts.iter().enumerate().filter(|&(_, &count)| count > 0);
                used.map(|(bucket, &count)| (middle_of(bucket), count.into())).collect()
            }
            Self::Lost => Vec::new(),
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

/// Counts of values, in buckets that widen with the value. A row with a dimension that grows has many of these, so
/// they are a third the size of a general histogram's.
#[derive(Clone)]
pub struct Buckets {
    counts: Vec<u32>,
}

#[inline(always)]
fn bucket_of(value: u64) -> usize {
    // Small values, which most counts of a short call are, have a bucket each.
    if value < 2 << PRECISION {
        return value as usize;
    }
    let shift = value.ilog2() - PRECISION;
    ((shift as usize) << PRECISION) + (value >> shift) as usize
}

fn middle_of(bucket: usize) -> i64 {
    let shift = (bucket >> PRECISION).saturating_sub(1);
    let least = ((bucket - (shift << PRECISION)) as i64) << shift;
    least + ((1 << shift) - 1) / 2
}

impl Buckets {
    fn new() -> Self {
        Self { counts: vec![0; USUAL_BUCKETS] }
    }

    /// Adds a value whose bucket exists and has room. Returns false, changing nothing, for any other.
    #[inline(always)]
    pub fn add_usual(&mut self, value: u64) -> bool {
        match self.counts.get_mut(bucket_of(value)) {
            Some(count) if *count < u32::MAX => *count += 1,
            _ => return false,
        }
        true
    }

    /// Returns false if the bucket has no room for so many more.
    fn add(&mut self, bucket: usize, more: u32) -> bool {
        if bucket >= self.counts.len() {
            self.counts.resize(bucket + 1, 0);
        }
        let Some(count) = self.counts[bucket].checked_add(more) else { return false };
        self.counts[bucket] = count;
        true
    }

    /// Takes back a value that was added.
    pub fn remove(&mut self, value: u64) {
        self.counts[bucket_of(value)] -= 1;
    }

    fn quantile(&self, part: f64) -> Option<i64> {
        let wanted = rank(self.counts.iter().copied().map(u64::from).sum(), part);
        let mut passed = 0;
        for (bucket, &count) in self.counts.iter().enumerate() {
            passed += u64::from(count);
            if passed >= wanted {
                return Some(middle_of(bucket));
            }
        }
        None
    }
}
