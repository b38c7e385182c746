//! Unit-test a collector with no model. The crate's front page has an example.

use crate::abi::*;
use crate::host::{Instance, OpenReader, OwnedSite, Plugin, SiteTexts, blank_call};
use crate::{Entry, Role, Tensor};
use anyhow::{Error, Result, bail};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Drives one collector through its C function table, as opmeter does.
pub struct Harness {
    instance: Arc<Instance>,
    reader: OpenReader,
}

impl Harness {
    /// Creates the collector with its default metrics and options.
    pub fn new(entry: Entry) -> Result<Self> {
        Self::with(entry, &[], &[])
    }

    /// Creates the collector for these metric names and options.
    pub fn with(entry: Entry, metrics: &[&str], options: &[(&str, &str)]) -> Result<Self> {
        let plugin = Plugin::linked(entry).map_err(Error::msg)?;
        if let Some((key, _)) = options.iter().find(|(key, _)| plugin.options.iter().all(|[name, ..]| name != key)) {
            bail!("`{}` has no option `{key}`", plugin.name);
        }
        let names: Vec<_> = metrics.iter().map(|name| (name.to_string(), 0)).collect();
        let options: Vec<_> = options.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let flags = if names.is_empty() { OPMETER_REQUEST_DEFAULTS } else { 0 };
        let instance = Arc::new(plugin.create(&names, &options, flags).map_err(Error::msg)?);
        Ok(Self { reader: instance.open().map_err(Error::msg)?, instance })
    }

    /// Measures `work` as one call, once for each pass. A metric that is missing or unavailable is `None`.
    pub fn measure(&mut self, work: impl FnMut()) -> Result<BTreeMap<String, Option<f64>>> {
        self.measure_tensors(&[], work)
    }

    /// The same, for a call with these tensors.
    pub fn measure_tensors(
        &mut self,
        tensors: &[Tensor<'_>],
        mut work: impl FnMut(),
    ) -> Result<BTreeMap<String, Option<f64>>> {
        let metrics = || self.instance.metrics.iter().filter(|metric| !metric.is(OPMETER_METRIC_HELPER));
        let available = || metrics().filter(|metric| metric.unavailable.is_none());
        let mut values: BTreeMap<_, _> = metrics().map(|metric| (metric.name.clone(), None)).collect();
        for pass in available().map(|metric| metric.pass).collect::<std::collections::BTreeSet<_>>() {
            let [start, stop] = self.call(pass, tensors, &mut work).map_err(Error::msg)?;
            for metric in available().filter(|metric| metric.pass == pass) {
                let reading = metric.decoder.read(&start, &stop).ok();
                values.insert(metric.name.clone(), reading.map(|reading| reading.value as f64 * metric.decoder.scale));
            }
        }
        Ok(values)
    }

    /// The notes that the collector has added.
    pub fn notes(&self) -> Vec<String> {
        self.instance.notes()
    }

    fn call(&self, pass: u32, tensors: &[Tensor<'_>], work: &mut dyn FnMut()) -> Result<[Vec<OpmeterSlot>; 2], String> {
        let site = OwnedSite::new(0, SiteTexts { name: "test", op: "Test", device: "cpu0", shapes: "" });
        let mut rows = [(); 2].map(|()| vec![OpmeterSlot::default(); self.instance.metrics.len()]);
        let lists = [Role::Output, Role::Input].map(|hidden| {
            let shown = tensors.iter().filter(|tensor| tensor.role() != hidden);
            shown.map(|tensor| std::ptr::from_ref(tensor).cast()).collect::<Vec<_>>()
        });
        let mut error = OpmeterError::default();
        self.reader.prepare(pass)?;
        for (is_start, (row, list)) in [true, false].into_iter().zip(rows.iter_mut().zip(&lists)) {
            let mut call = blank_call(&mut error);
            call.base = OpmeterCall {
                site: &site.raw,
                tensors: list.as_ptr(),
                tensor_count: list.len() as u32,
                depth: 1,
                flags: OPMETER_CALL_HAS_TENSORS,
                ..call.base
            };
            // SAFETY: the site, the tensors and the row outlive the hook.
            if !unsafe { self.reader.hooks()[usize::from(!is_start)].call(&call, row.as_mut_ptr()) } {
                return Err(error.take());
            }
            if is_start {
                work();
            }
        }
        self.reader.resolve(rows.iter_mut().map(Vec::as_mut_slice))?;
        Ok(rows)
    }
}
