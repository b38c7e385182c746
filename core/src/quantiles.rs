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
