//! What the Python package asks for in JSON.

use crate::attached::{Attached, Found};
use crate::hook;
use crate::layers::Layer;
use crate::library::Torch;
use crate::thread::with_thread;
use crate::trial::{self, Known};
use once_cell::sync::OnceCell;
use opmeter_core::{Result, Settings, fail};
use opmeter_job::Control;
use serde::Deserialize;
use serde_json::Value;
use std::sync::atomic::Ordering::Relaxed;

static FOUND: OnceCell<Found> = OnceCell::new();

/// One request. `number` is always one that `Attach` gave.
#[derive(Deserialize)]
pub struct Request(Kind);

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    BeginTrial(Known),
    /// `composites` are the operators that PyTorch defines by calls of others.
    FinishTrial {
        composites: Vec<String>,
    },
    /// Gives the number of a new profiler. With no settings, it is one for `opmeter record`.
    Attach {
        settings: Option<Box<Settings>>,
        /// Whether `torch.compile` has made kernels that make no record.
        has_hidden_kernels: bool,
    },
    Control {
        number: u64,
        control: Control,
    },
    Detach {
        number: u64,
    },
    Release {
        number: u64,
    },
    /// Gives the address of the layer at each path.
    Layers {
        model: String,
        paths: Vec<String>,
    },
    /// `storages` are the addresses of those of a model's parameters and buffers.
    Weights {
        model: String,
        storages: Vec<usize>,
    },
}

impl Request {
    /// Does it, and gives the answer, which is null unless the variant says otherwise.
    pub fn answer(self) -> Result<Value> {
        match self.0 {
            Kind::BeginTrial(known) => trial::begin(known)?,
            Kind::FinishTrial { composites } => {
                let (torch, layout) = (Torch::get()?, trial::finish()?);
                FOUND.get_or_init(|| Found { torch, layout, composites: composites.into_iter().collect() });
            }
            Kind::Attach { settings, has_hidden_kernels } => {
                let Some(found) = FOUND.get() else { fail!(Hook, "no trial of PyTorch was finished") };
                let number = Attached::attach(found, settings.map(|settings| *settings), hook::callback)?;
                Attached::numbered(number)?.has_hidden_kernels.store(has_hidden_kernels, Relaxed);
                return Ok(number.into());
            }
            Kind::Control { number, control } => return control.apply(&Attached::numbered(number)?.profiler),
            Kind::Detach { number } => {
                Attached::detach(number);
                // This thread lets go of what it has open now. Others do so at their next hook.
                with_thread(|_| ());
            }
            Kind::Release { number } => Attached::release(number),
            Kind::Layers { model, paths } => {
                let address = |path: &String| std::ptr::from_ref(Layer::intern(&model, path)).expose_provenance();
                return Ok(paths.iter().map(address).collect());
            }
            Kind::Weights { model, storages } => {
                Layer::intern(&model, "").model.set_weights(storages.into_iter().collect())
            }
        }
        Ok(Value::Null)
    }
}
