//! Medians and other quantiles of values that are all at hand.

/// The middle value, or the mean of the two in the middle. `None` when there is no value.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut sorted = Vec::from_iter(values);
    sorted.sort_by(f64::total_cmp);
    let upper = *sorted.get(sorted.len() / 2)?;
    Some(upper.midpoint(sorted[(sorted.len() - 1) / 2]))
}

/// The least of some sorted values that `part` of them do not exceed. Unlike [`median`], it is always one of the values.
pub fn nearest_rank(sorted: &[i64], part: f64) -> Option<i64> {
    sorted.get(rank(sorted.len() as u64, part) as usize - 1).copied()
}

/// The place of that value among `count` sorted ones, counting from 1.
pub fn rank(count: u64, part: f64) -> u64 {
    ((part * count as f64).ceil() as u64).max(1)
}

/// Values, each with how often it occurred. Unlike their quantiles, those of several processes can be put together.
/// It is empty when it is not known.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Distribution(pub(crate) Vec<(i64, u64)>);

impl Distribution {
    /// It is known only if each part is.
    pub fn of_all<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut all = Vec::new();
        for part in parts {
            if part.0.is_empty() {
                return Self::default();
            }
            all.extend(&part.0);
        }
        all.sort_unstable();
        Self(all)
    }

    /// The least value that `part` of them do not exceed, in a distribution from `of_all`.
    pub fn quantile(&self, part: f64) -> Option<i64> {
        let wanted = rank(self.0.iter().fold(0, |all, (_, count)| count.saturating_add(all)), part);
        let mut passed = 0u64;
        for &(value, count) in &self.0 {
            passed = passed.saturating_add(count);
            if passed >= wanted {
                return Some(value);
            }
        }
        None
    }
}
