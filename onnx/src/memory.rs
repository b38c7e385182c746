//! Refusing a tensor that would not fit, before it is allocated.

use anyhow::{Result, ensure};
use procfs::Current;
use procfs::process::{Limit, LimitValue, Limits, Process};
use std::sync::LazyLock;

static AVAILABLE: LazyLock<f64> = LazyLock::new(|| {
    let free = procfs::Meminfo::current().ok().and_then(|memory| memory.mem_available);
    let of_cgroup = std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| text.trim().parse().ok());
    let address_space = match Process::myself().and_then(|process| process.limits()) {
        Ok(Limits { max_address_space: Limit { soft_limit: LimitValue::Value(bytes), .. }, .. }) => Some(bytes),
        _ => None,
    };
    [free, of_cgroup, address_space].into_iter().flatten().min().map_or(f64::INFINITY, |bytes| bytes as f64)
});

/// Checks a tensor whose elements take so many bytes each, on top of `bytes_before`. Returns the bytes of both.
pub fn fits_in_memory(shape: &[usize], element: usize, bytes_before: f64, what: &str) -> Result<f64> {
    let bytes = bytes_before + shape.iter().fold(element as f64, |bytes, &size| bytes * size as f64);
    let [needed, available] = [bytes, *AVAILABLE].map(|bytes| bytes / f64::from(1 << 30));
    ensure!(
        needed <= available,
        "{what}, of shape {shape:?}, needs {needed:.1} GiB, over the limit of the {available:.1} GiB of memory that is available; choose a smaller --dim"
    );
    Ok(bytes)
}
