//! The names under which the runs of llama.cpp's models are counted.

use crate::library::{LlamaFunctions, Model, text};
use opmeter_core::lock;
use opmeter_recording::claim_unit;
use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

/// Those of a context.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Threads {
    pub for_a_token: i32,
    pub for_a_batch: i32,
}

#[derive(Default)]
struct Known {
    file: Option<PathBuf>,
    labels: BTreeMap<Threads, Arc<str>>,
}

static MODELS: Mutex<BTreeMap<Model, Known>> = Mutex::new(BTreeMap::new());

pub fn set_file(model: Model, path: &CStr) {
    let path = Path::new(OsStr::from_bytes(path.to_bytes()));
    // A link keeps its name, since Hugging Face's cache has only hashes behind its links.
    let file = Some(std::path::absolute(path).unwrap_or(path.into()));
    lock(&MODELS).insert(model, Known { file, ..Known::default() });
}

pub fn forget(model: Model) {
    lock(&MODELS).remove(&model);
}

/// Its file's name, or else what llama.cpp calls it. Contexts with the same file and threads are one model.
///
/// # Safety
/// The model is alive, and is of this copy of llama.cpp.
pub unsafe fn label(llama: &LlamaFunctions, model: Model, threads: Threads) -> Arc<str> {
    let mut models = lock(&MODELS);
    let Known { file, labels } = models.entry(model).or_default();
    let make_label = || {
        let (name, origin) = match file {
            Some(path) => (path.file_name().unwrap_or_default().display().to_string(), path.display().to_string()),
            None => {
                let mut kind = [0 as c_char; 256];
                // SAFETY: the caller's promise. The function ends its text within the length that it is given.
                unsafe {
                    (llama.model_desc)(model, kind.as_mut_ptr(), kind.len());
                    (text(kind.as_ptr()).into(), format!("a model of {} bytes", (llama.model_size)(model)))
                }
            }
        };
        let description =
            format!("{origin} with threads={}, threads-batch={}", threads.for_a_token, threads.for_a_batch);
        format!("{name}{}", claim_unit(&description).unwrap_or_default()).into()
    };
    Arc::clone(labels.entry(threads).or_insert_with(make_label))
}
