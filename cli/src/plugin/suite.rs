//! The conformance checks. They call the plugin's function table directly.

use opmeter_sdk::abi::*;
use opmeter_sdk::host::{Declared, Gap, Instance, OpenReader, OwnedSite, Plugin, SiteTexts, blank_call};
use opmeter_sdk::{DType, Role, Tensor};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

/// What was found, or what is wrong.
pub type Finding = Result<String, String>;
pub type Check = fn(&Plugin) -> Finding;
type Row = Vec<OpmeterSlot>;

pub const CHECKS: [(&str, Check); 8] = [
    ("ABI", |plugin| Ok(format!("collector `{}`, for ABI {OPMETER_ABI_MAJOR}.{}", plugin.name, plugin.abi_minor()))),
    ("declarations", declarations),
    ("nesting", nesting),
    ("threads", threads),
    ("cancel", cancel),
    ("monotonic", monotonic),
    ("slots", slots),
    ("cost", cost),
];

/// Slots past the plugin's own, which it must leave alone.
const GUARD: usize = 8;

fn reported(instance: &Instance) -> impl Iterator<Item = &Declared> {
    instance.metrics.iter().filter(|metric| !metric.is(OPMETER_METRIC_HELPER))
}

/// An instance with up to 16 of the metrics that it lists as available.
fn create(plugin: &Plugin) -> Result<Arc<Instance>, String> {
    let listed = plugin.create(&[], &[], OPMETER_REQUEST_LIST)?;
    let names: Vec<_> = reported(&listed)
        .filter(|metric| metric.unavailable.is_none())
        .take(16)
        .map(|it| (it.name.clone(), 0))
        .collect();
    plugin.create(&names, &[], 0).map(Arc::new)
}

fn declarations(plugin: &Plugin) -> Finding {
    let listed = plugin.create(&[], &[], OPMETER_REQUEST_LIST)?;
    let cannot_be_typed = |name: &str| name.contains(['@', '{', '}']) || opmeter_core::split_metrics(name) != [name];
    if let Some(metric) = reported(&listed).find(|metric| cannot_be_typed(&metric.name)) {
        return Err(format!(
            "users could not ask for `{}`: a name has no `@`, braces, comma or outer spaces",
            metric.name
        ));
    }
    let available: Vec<_> =
        reported(&listed).filter(|metric| metric.unavailable.is_none()).map(|metric| &*metric.name).collect();
    match (reported(&listed).next(), available.len()) {
        (None, _) => Err("it declares no metric".into()),
        (Some(first), 0) => Err(format!(
            "nothing can be checked, as no metric is available here: {}",
            first.unavailable.clone().unwrap_or_default()
        )),
        (_, 1..=6) => Ok(available.join(", ")),
        (_, count) => Ok(format!("{count} metrics are available")),
    }
}

/// One reader, in one pass.
struct Driver<'a> {
    instance: &'a Instance,
    reader: &'a OpenReader,
    pass: u32,
    site: OwnedSite,
}

impl Driver<'_> {
    fn blank_row(&self) -> Row {
        vec![OpmeterSlot::default(); self.instance.metrics.len() + GUARD]
    }

    fn hook_into(&self, is_start: bool, depth: u32, row: &mut Row) -> Result<(), String> {
        let tensor =
            Tensor::new(if is_start { Role::Input } else { Role::Output }, DType::F32, &[1, 4]).with_data(&[0; 16]);
        let (tensors, mut error) = ([(&raw const tensor).cast()], OpmeterError::default());
        let mut call = blank_call(&mut error);
        call.base.flags = OPMETER_CALL_RUN;
        if depth > 0 {
            call.base = OpmeterCall {
                site: &self.site.raw,
                tensors: tensors.as_ptr(),
                tensor_count: 1,
                depth,
                flags: OPMETER_CALL_HAS_TENSORS,
                ..call.base
            };
        }
        // SAFETY: the record's pointers outlive the hook, and the row is long enough.
        let succeeded = unsafe { self.reader.hooks()[usize::from(!is_start)].call(&call, row.as_mut_ptr()) };
        if succeeded {
            Ok(())
        } else {
            Err(format!("{} failed at depth {depth}: {}", if is_start { "start" } else { "stop" }, error.take()))
        }
    }

    fn hook(&self, is_start: bool, depth: u32) -> Result<Row, String> {
        let mut row = self.blank_row();
        self.hook_into(is_start, depth, &mut row).map(|()| row)
    }

    /// A run that holds calls nested this deep. Returns each call's start and stop, outermost first.
    fn nested(&self, depth: u32) -> Result<Vec<[Row; 2]>, String> {
        let starts = (0..=depth).map(|depth| self.hook(true, depth));
        let mut rows =
            starts.chain((0..=depth).rev().map(|depth| self.hook(false, depth))).collect::<Result<Vec<_>, _>>()?;
        self.reader.resolve(rows.iter_mut().map(Vec::as_mut_slice)).map_err(|why| format!("resolve failed: {why}"))?;
        let stops = rows.split_off(rows.len() / 2);
        Ok(rows.into_iter().zip(stops.into_iter().rev()).map(Into::into).skip(1).collect())
    }

    fn metrics(&self) -> impl Iterator<Item = &Declared> {
        reported(self.instance).filter(|metric| metric.unavailable.is_none() && metric.pass == self.pass)
    }

    /// The first metric that has this gap in one of many calls.
    fn first_with(&self, gap: Gap) -> Result<Option<&str>, String> {
        // A hook in Python has no slots to forget. It gives a call no value on purpose, as for an operator that is not its kind.
        let may_lack = |metric: &Declared| {
            gap == Gap::Unwritten && self.instance.plugin.is_seeded() && !metric.decoder.is_difference
        };
        let calls = (0..50).map(|_| self.nested(4)).collect::<Result<Vec<_>, _>>()?.concat();
        Ok(self
            .metrics()
            .filter(|it| !may_lack(it))
            .find(|it| calls.iter().any(|[start, stop]| it.decoder.read(start, stop) == Err(gap)))
            .map(|it| &*it.name))
    }
}

/// Opens a reader on this thread, and runs `check` in each pass.
fn each_pass(instance: &Arc<Instance>, mut check: impl FnMut(&Driver<'_>) -> Result<(), String>) -> Result<(), String> {
    let reader = instance.open().map_err(|why| format!("open_reader failed: {why}"))?;
    let prepare = |pass| reader.prepare(pass).map_err(|why| format!("prepare failed for pass {pass}: {why}"));
    for pass in reported(instance)
        .filter(|metric| metric.unavailable.is_none())
        .map(|metric| metric.pass)
        .collect::<BTreeSet<_>>()
    {
        prepare(pass)?;
        check(&Driver {
            instance,
            reader: &reader,
            pass,
            site: OwnedSite::new(0, SiteTexts { name: "check", op: "Check", device: "cpu0", shapes: "float32[1, 4]" }),
        })?;
        prepare(OPMETER_PASS_NONE)?;
    }
    Ok(())
}

fn nesting(plugin: &Plugin) -> Finding {
    each_pass(&create(plugin)?, |driver| {
        let calls = driver.nested(1024)?;
        let is_counter = |metric: &&Declared| metric.decoder.is_counter;
        for metric in driver.metrics().filter(is_counter) {
            let exact = calls
                .iter()
                .filter_map(|[start, stop]| metric.decoder.read(start, stop).ok())
                .filter(|reading| reading.marks == 0);
            if !exact.map(|reading| reading.value).rev().is_sorted() {
                return Err(format!("`{}` counts more for a call than for the call around it", metric.name));
            }
        }
        Ok(())
    })?;
    Ok("1,024 calls deep".into())
}

fn threads(plugin: &Plugin) -> Finding {
    let instance = create(plugin)?;
    std::thread::scope(|scope| {
        let work = || each_pass(&instance, |driver| (0..100).try_for_each(|_| driver.nested(2).map(drop)));
        [(); 4]
            .map(|()| scope.spawn(work))
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or(Err("a thread panicked".into())))
    })?;
    Ok("4 threads at once".into())
}

fn cancel(plugin: &Plugin) -> Finding {
    each_pass(&create(plugin)?, |driver| {
        // More than the deepest nesting, so that a plugin that ignores cancel runs out of room.
        for _ in 0..1100 {
            let mut rows = [driver.hook(true, 0)?, driver.hook(true, 1)?];
            for (depth, site, flags) in [(1, &raw const driver.site.raw, 0), (0, std::ptr::null(), OPMETER_CALL_RUN)] {
                let mut error = OpmeterError::default();
                let mut call = blank_call(&mut error);
                call.base = OpmeterCall { depth, site, flags, ..call.base };
                // SAFETY: the site and the error buffer outlive the hook.
                unsafe { driver.reader.cancel(&call) };
            }
            driver.reader.resolve(rows.iter_mut().map(Vec::as_mut_slice))?;
        }
        driver.nested(2).map(drop)
    })?;
    Ok("1,100 cancelled runs, then a whole one".into())
}

fn monotonic(plugin: &Plugin) -> Finding {
    each_pass(&create(plugin)?, |driver| match driver.first_with(Gap::Backwards)? {
        Some(name) if plugin.is_seeded() => Err(format!("the counter `{name}` goes backwards; declare it as a gauge")),
        Some(name) => Err(format!("the counter `{name}` goes backwards; declare it as a gauge, or give its modulus")),
        None => Ok(()),
    })?;
    Ok("no counter goes backwards".into())
}

fn slots(plugin: &Plugin) -> Finding {
    each_pass(&create(plugin)?, |driver| {
        let is_touched = |row: &Row| row[row.len() - GUARD..].iter().any(|slot| slot.state != 0 || slot.value != 0);
        if driver.nested(1)?.iter().flatten().any(is_touched) {
            return Err("it writes more slots than it declares metrics".into());
        }
        if let Some(name) = driver.first_with(Gap::Pending)? {
            return Err(format!(
                "the slot of `{name}` is left pending; give `resolve`, and in Rust set `Reader::DEFERS`"
            ));
        }
        match driver.first_with(Gap::Unwritten)? {
            Some(name) if plugin.is_seeded() => {
                Err(format!("`{name}` gets no reading; return one before and after each call"))
            }
            Some(name) => Err(format!("the slot of `{name}` is left unwritten; set its value and its state")),
            None => Ok(()),
        }
    })?;
    Ok("each is written, and no other".into())
}

fn cost(plugin: &Plugin) -> Finding {
    let mut costs = Vec::new();
    each_pass(&create(plugin)?, |driver| {
        let mut rows = vec![driver.blank_row(); 200];
        let mut least = f64::INFINITY;
        for _ in 0..10 {
            let began = Instant::now();
            rows.iter_mut().enumerate().try_for_each(|(at, row)| driver.hook_into(at % 2 == 0, 1, row))?;
            least = least.min(began.elapsed().as_nanos() as f64 / 100.0);
            driver.reader.resolve(rows.iter_mut().map(Vec::as_mut_slice))?;
        }
        costs.push(format!("{least:.0} ns"));
        Ok(())
    })?;
    Ok(format!("one start and stop takes {}", costs.join(", or in the next pass ")))
}
