//! Models, and the layers in them. The Python package and running threads hold their addresses, so they are never freed.

use hashbrown::{HashMap, HashSet};
use opmeter_core::{MODEL_SUFFIX_SEPARATOR, PerProcess, lock};
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

/// The addresses of the storages of a model's parameters and buffers.
pub type Weights = HashSet<usize>;

/// An outermost module, or several that are alike.
pub struct Model {
    /// That of its runs.
    pub name: String,
    weights: RwLock<Arc<Weights>>,
}

impl Model {
    pub fn set_weights(&self, weights: Weights) {
        *self.weights.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(weights);
    }

    pub fn weights(&self) -> Arc<Weights> {
        // It does not wait, since in a forked child the thread that was writing is gone.
        self.weights.try_read().map(|weights| Arc::clone(&weights)).unwrap_or_default()
    }
}

/// One module of a model.
pub struct Layer {
    pub(crate) model: &'static Model,
    /// As `named_modules` gives it, such as `layer1.0.conv1`. It is empty for the model itself.
    path: String,
}

/// There is only one of each, so its address is its identity.
impl PartialEq for Layer {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Layer {}

impl Hash for Layer {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        std::ptr::hash(self, hasher);
    }
}

struct Known {
    model: &'static Model,
    layers: HashMap<String, &'static Layer>,
}

impl Layer {
    /// The layer at a path in the model with this name. It is the same one each time.
    pub(crate) fn intern(model: &str, path: &str) -> &'static Self {
        static MODELS: PerProcess<Mutex<HashMap<String, Known>>> = PerProcess::empty();
        let mut models = lock(MODELS.get_or_make(|_| Mutex::default()));
        let known = models.entry_ref(model).or_insert_with(|| {
            let model = Box::leak(Box::new(Model { name: model.into(), weights: RwLock::default() }));
            Known { model, layers: HashMap::new() }
        });
        let model = known.model;
        known.layers.entry_ref(path).or_insert_with(|| Box::leak(Box::new(Self { model, path: path.into() })))
    }

    /// Its path as a list. In a run of another model, that starts with the name of its own.
    pub(crate) fn names(&self, is_in_own_run: bool) -> Vec<String> {
        let mut names = Vec::new();
        if !is_in_own_run {
            names.extend(self.model.name.split(MODEL_SUFFIX_SEPARATOR).next().map(String::from));
        }
        names.extend(self.path.split_terminator('.').map(String::from));
        names
    }
}
