//! Each call's tensors: their sizes, the NaNs and infinities in its outputs, and dumps.

#![forbid(unsafe_code)]

mod dump;
mod floats;

use dump::Dump;
use opmeter_sdk::{Call, Collector, Cost, Metric, Need, Notes, Reader, Result, Role, Setting, Setup, Slot, Tensor};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

const fn size(name: &'static str, description: &'static str) -> Metric<'static> {
    Metric::value(name, "bytes", description).needs(Need::Shapes).on_request()
}

/// Reading every value evicts the caches, so these have a pass to themselves.
const fn content(name: &'static str, description: &'static str) -> Metric<'static> {
    Metric::value(name, "count", description).needs(Need::Values).needs(Need::OwnPass).pass(1).on_request()
}

const METRICS: [Metric<'static>; 5] = [
    size("tensors.bytes-in", "The size of a call's inputs"),
    size("tensors.bytes-out", "The size of a call's outputs"),
    size("tensors.bytes", "The size of a call's inputs and outputs"),
    content("tensors.nans", "NaNs in a call's outputs"),
    content("tensors.infs", "Infinities in a call's outputs"),
];

/// The `tensors` collector.
pub struct Tensors(Arc<Shared>);

struct Shared {
    notes: Notes,
    /// Whether a first NaN, and a first infinity, has been noted.
    has_noted: [AtomicBool; 2],
    /// Taken by the first thread that makes a measured run.
    dump: Mutex<Option<Dump>>,
}

/// What `start` saw of one open call.
#[derive(Default)]
struct Open {
    bytes_in: Option<u64>,
    /// The contents of the tensors whose role is not known.
    before: Vec<Option<Vec<u8>>>,
    inputs_saved: Vec<serde_json::Value>,
    number: usize,
}

/// One thread's open calls.
pub struct TensorsReader {
    shared: Arc<Shared>,
    reads_values: bool,
    open: Vec<Open>,
    dump: Option<Dump>,
}

impl Collector for Tensors {
    const NAME: &str = "tensors";
    const DESCRIPTION: &str = "The tensors that each call reads and writes";
    const COST: Cost = Cost::Heavy;
    const OPTIONS: &[Setting] = &[Setting::new(
        "dump",
        "",
        "A folder in which to save the tensors of one run, as .npy files with an index.json",
    )];
    type Reader = TensorsReader;

    fn create(setup: &mut Setup) -> Result<Self> {
        METRICS.into_iter().for_each(|metric| _ = setup.declare(metric));
        let folder = setup.option::<String>("dump")?;
        let dump = (!folder.is_empty() && !setup.is_listing()).then(|| Dump::new(folder.as_ref())).transpose()?;
        if dump.is_some() {
            setup.declare(content("tensors.saved", "Files saved for the call; only one run is saved").always());
        }
        Ok(Self(Arc::new(Shared { notes: setup.notes(), has_noted: Default::default(), dump: Mutex::new(dump) })))
    }

    fn reader(&self) -> Result<TensorsReader> {
        Ok(TensorsReader { shared: Arc::clone(&self.0), reads_values: false, open: Vec::with_capacity(64), dump: None })
    }
}

impl Reader for TensorsReader {
    fn prepare(&mut self, pass: u32) -> Result<()> {
        self.reads_values = pass == 1;
        Ok(())
    }

    fn start(&mut self, call: &Call, _: &mut [Slot]) -> Result<()> {
        if self.reads_values && call.is_measured() && self.open.is_empty() && self.dump.is_none() {
            self.dump = self.shared.dump.lock().unwrap_or_else(PoisonError::into_inner).take();
        }
        let with_role = |role| call.tensors().into_iter().flatten().filter(move |tensor| tensor.role() == role);
        let mut open = Open {
            bytes_in: call.tensors().map(|_| with_role(Role::Input).map(|tensor| tensor.byte_len()).sum()),
            ..Open::default()
        };
        if self.reads_values && call.is_measured() && !call.is_run() {
            open.before = with_role(Role::Unknown).map(|tensor| tensor.data().map(Vec::from)).collect();
            if let Some(dump) = &mut self.dump {
                // Now, because an operator that works in place overwrites its input.
                open.number = dump.next_number();
                open.inputs_saved = dump.save(call, open.number, "in", &with_role(Role::Input).collect::<Vec<_>>())?;
            }
        }
        self.open.push(open);
        Ok(())
    }

    fn stop(&mut self, call: &Call, slots: &mut [Slot]) -> Result<()> {
        let open = self.open.pop().unwrap_or_default();
        if call.is_run() {
            return self.dump.take().map_or(Ok(()), |mut dump| dump.write_index());
        }
        match (call.tensors(), open.bytes_in) {
            (Some(tensors), _) if self.reads_values && call.is_measured() => {
                self.read_values(call, tensors.collect(), open, slots)?
            }
            (Some(tensors), Some(bytes_in)) if !self.reads_values => write_sizes(tensors, bytes_in, slots),
            _ => (),
        }
        Ok(())
    }

    fn cancel(&mut self, _: &Call) {
        self.open.pop();
    }
}

fn write_sizes<'a>(tensors: impl Iterator<Item = Tensor<'a>>, mut bytes_in: u64, slots: &mut [Slot]) {
    let (mut bytes_out, mut last_unknown) = (0, None);
    for tensor in tensors {
        match tensor.role() {
            Role::Unknown => bytes_in += last_unknown.replace(tensor.byte_len()).unwrap_or(0),
            _ => bytes_out += tensor.byte_len(),
        }
    }
    // Where roles are not known, taking the last tensor for the output is a guess. The sum is not.
    bytes_out += last_unknown.unwrap_or(0);
    let set = if last_unknown.is_some() { Slot::set_estimated } else { Slot::set };
    set(&mut slots[0], bytes_in);
    set(&mut slots[1], bytes_out);
    slots[2].set(bytes_in + bytes_out);
}

impl TensorsReader {
    fn read_values(&mut self, call: &Call, tensors: Vec<Tensor<'_>>, mut open: Open, slots: &mut [Slot]) -> Result<()> {
        let (unknown, mut outputs): (Vec<_>, Vec<_>) =
            tensors.into_iter().partition(|tensor| tensor.role() == Role::Unknown);
        let mut inputs = Vec::new();
        // An output is what changed; and the last tensor, which an earlier run may have left with the same values.
        // Only its contents after the call are counted, so stale ones never are.
        for (at, (tensor, before)) in unknown.iter().zip(&open.before).enumerate() {
            let is_output = at + 1 == unknown.len() || tensor.data() != before.as_deref();
            if is_output { outputs.push(*tensor) } else { inputs.push(*tensor) }
        }
        let counts = outputs.iter().try_fold([0, 0], |sums, tensor| {
            floats::count(tensor).map(|[nans, infs]| [sums[0] + nans, sums[1] + infs])
        });
        for (at, (count, what)) in counts.into_iter().flatten().zip(["NaN", "infinity"]).enumerate() {
            slots[3 + at].set(count);
            if let (Some(site), true) = (call.site(), count > 0 && !self.shared.has_noted[at].swap(true, Relaxed)) {
                self.shared.notes.add(&format!("the first {what} is in the output of `{}`", site.name()));
            }
        }
        let mut saved = 0;
        if let Some(dump) = &mut self.dump {
            open.inputs_saved.extend(dump.save(call, open.number, "in", &inputs)?);
            let outputs_saved = dump.save(call, open.number, "out", &outputs)?;
            saved = open.inputs_saved.iter().chain(&outputs_saved).filter(|entry| !entry["file"].is_null()).count();
            dump.add_to_index(call, open.number, open.inputs_saved, outputs_saved);
        }
        if let Some(slot) = slots.get_mut(METRICS.len()) {
            slot.set(saved as u64);
        }
        Ok(())
    }
}
