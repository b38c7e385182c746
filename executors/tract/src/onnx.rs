//! Loading an ONNX file for `opmeter run`. Not a public interface.

use crate::inputs::{generate, read_npy};
use opmeter_core::suggestion;
use procfs::Current;
use procfs::process::{Limit, LimitValue, Limits, Process};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tract_onnx::prelude::*;
use tract_onnx::tract_core::internal::{DimLike, TractErrorContext, bail, ensure, format_err};
use tract_onnx::tract_hir::infer::Factoid;

/// What a symbolic dimension is when the user does not say: the first of an input, and any other.
const DEFAULT_DIMS: [usize; 2] = [1, 32];

/// A model that is ready to run.
pub struct Model {
    /// Optimised for the shapes of `inputs`.
    pub plan: Arc<TypedSimplePlan>,
    /// One for each of the model's inputs.
    pub inputs: TVec<TValue>,
    /// Each symbolic dimension's size.
    pub dims: BTreeMap<String, usize>,
    /// The dimensions that got a default.
    pub defaulted: Vec<String>,
}

/// Makes tract use this many threads from now on.
pub fn set_threads(threads: usize) {
    use tract_linalg::multithread::{Executor, set_default_executor};
    set_default_executor(if threads > 1 { Executor::multithread(threads) } else { Executor::SingleThread });
}

/// One dimension of an input, as the model declares it.
enum Dim {
    Fixed(usize),
    Symbolic(String),
}

impl Dim {
    fn symbol(&self) -> Option<&str> {
        match self {
            Self::Fixed(_) => None,
            Self::Symbolic(name) => Some(name),
        }
    }
}

/// An input as the model declares it.
struct Declared {
    name: String,
    dtype: DatumType,
    shape: Vec<Dim>,
}

/// Loads a model, with these sizes for its symbolic dimensions and these files for its inputs.
pub fn load(path: &Path, dims: &[(String, usize)], files: &[(String, PathBuf)]) -> TractResult<Model> {
    let mut model = parse(path)?;
    let declared = declared_inputs(&model)?;
    let symbols = || declared.iter().flat_map(|input| &input.shape).filter_map(Dim::symbol);
    known_names("symbolic dimension", dims.iter().map(|dim| &*dim.0), symbols().collect())?;
    known_names("input", files.iter().map(|file| &*file.0), declared.iter().map(|input| &*input.name).collect())?;

    let mut dims: BTreeMap<_, _> = dims.iter().cloned().collect();
    let from_file = |input: &Declared| {
        files.iter().rfind(|file| file.0 == input.name).map(|file| given(input, &file.1, &mut dims)).transpose()
    };
    let tensors = declared.iter().map(from_file).collect::<TractResult<Vec<_>>>()?;
    let (mut shapes, mut defaulted, mut bytes) = (Vec::new(), Vec::new(), 0.0);
    for (at, input) in declared.iter().enumerate() {
        let mut shape = Vec::new();
        for (axis, dim) in input.shape.iter().enumerate() {
            shape.push(match dim {
                Dim::Fixed(size) => *size,
                Dim::Symbolic(name) => *dims.entry(name.clone()).or_insert_with(|| {
                    defaulted.push(name.clone());
                    DEFAULT_DIMS[axis.min(1)]
                }),
            });
        }
        // Each is made as 8-byte numbers at most, and then converted.
        bytes += size_in_bytes(&shape, input.dtype.size_of() + 8);
        fits_in_memory(bytes, &format!("input `{}` of shape {shape:?}", input.name))?;
        model.set_input_fact(at, InferenceFact::dt_shape(input.dtype, &*shape))?;
        shapes.push(shape);
    }

    let unsupported = || format!("tract cannot run {}", path.display());
    let typed = model.into_typed().with_context(unsupported)?;
    for (node, output) in
        typed.nodes().iter().flat_map(|node| node.outputs.iter().map(move |output| (node, &output.fact)))
    {
        let shape = output.shape.as_concrete().unwrap_or_default();
        fits_in_memory(
            size_in_bytes(shape, output.datum_type.size_of()),
            &format!("the output of `{}`, of shape {shape:?},", node.name),
        )?;
    }
    let mut random = fastrand::Rng::with_seed(0);
    let mut inputs = TVec::new();
    for ((tensor, shape), &outlet) in tensors.into_iter().zip(&shapes).zip(typed.input_outlets()?) {
        inputs.push(tensor.map_or_else(|| generate(&typed, outlet, shape, &mut random), Ok)?.into());
    }
    let plan = typed.into_optimized().and_then(|model| model.into_runnable()).with_context(unsupported)?;
    Ok(Model { plan, inputs, dims, defaulted })
}

fn parse(path: &Path) -> TractResult<InferenceModel> {
    let name = path.display();
    let about = path.metadata().with_context(|| format!("cannot open the model {name}"))?;
    ensure!(
        about.is_file() && about.len() > 0,
        "{name} is not an ONNX model: it is {}",
        if about.is_file() { "empty" } else { "not a file" }
    );
    // The file's own shapes are symbolic, and would clash with the sizes chosen here.
    let onnx = tract_onnx::onnx().with_ignore_output_shapes(true).with_ignore_value_info(true);
    let proto = onnx.proto_model_for_path(path).ok().filter(|proto| proto.graph.is_some());
    let proto = proto.ok_or_else(|| format_err!("{name} is not an ONNX model, or it is truncated"))?;
    let folder = path.parent().and_then(Path::to_str);
    Ok(onnx.parse(&proto, folder).with_context(|| format!("tract cannot load {name}"))?.model)
}

fn declared_inputs(model: &InferenceModel) -> TractResult<Vec<Declared>> {
    let declare = |outlet: &OutletId| {
        let (name, fact) = (model.node(outlet.node).name.clone(), model.outlet_fact(*outlet)?);
        let Some(dtype) = fact.datum_type.concretize().filter(|_| !fact.shape.is_open()) else {
            bail!("the model does not state the type and rank of its input `{name}`");
        };
        let dim = |(axis, dim): (usize, Option<TDim>)| match dim {
            Some(dim) => dim.to_usize().map_or_else(|_| Dim::Symbolic(dim.to_string()), Dim::Fixed),
            None => Dim::Symbolic(format!("{name}.{axis}")),
        };
        let shape = fact.shape.dims().map(Factoid::concretize).enumerate().map(dim).collect();
        Ok(Declared { name, dtype, shape })
    };
    model.input_outlets()?.iter().map(declare).collect()
}

fn known_names<'a>(
    what: &str,
    mut names: impl Iterator<Item = &'a str>,
    known: std::collections::BTreeSet<&str>,
) -> TractResult<()> {
    let Some(wrong) = names.find(|name| !known.contains(name)) else { return Ok(()) };
    let all = if known.is_empty() { "none".into() } else { Vec::from_iter(known.iter().copied()).join(", ") };
    bail!("the model has no {what} `{wrong}`{} (it has {all})", suggestion(wrong, known));
}

/// Reads an input's file, checks it, and takes the sizes of symbolic dimensions from it.
fn given(input: &Declared, path: &Path, dims: &mut BTreeMap<String, usize>) -> TractResult<Tensor> {
    let tensor = read_npy(path)?;
    let text = |dim: &Dim| match dim {
        Dim::Fixed(size) => size.to_string(),
        Dim::Symbolic(name) => dims.get(name).map_or(name.clone(), |size| format!("{name}={size}")),
    };
    let wanted = input.shape.iter().map(text).collect::<Vec<_>>().join(", ");
    let agrees = |(dim, &size): (&Dim, &usize)| match dim {
        Dim::Fixed(fixed) => *fixed == size,
        Dim::Symbolic(name) => *dims.entry(name.clone()).or_insert(size) == size,
    };
    let (name, file) = (&input.name, path.display());
    let fits = tensor.rank() == input.shape.len() && input.shape.iter().zip(tensor.shape()).all(agrees);
    ensure!(fits, "input `{name}` must have the shape [{wanted}], but {file} has {:?}", tensor.shape());
    ensure!(
        tensor.datum_type() == input.dtype,
        "input `{name}` must have the type {:?}, but {file} has {:?}",
        input.dtype,
        tensor.datum_type()
    );
    Ok(tensor)
}

fn size_in_bytes(shape: &[usize], element: usize) -> f64 {
    shape.iter().fold(element as f64, |bytes, &size| bytes * size as f64)
}

fn fits_in_memory(bytes: f64, what: &str) -> TractResult<()> {
    static AVAILABLE: std::sync::LazyLock<f64> = std::sync::LazyLock::new(|| {
        let free = procfs::Meminfo::current().ok().and_then(|memory| memory.mem_available);
        let of_cgroup =
            std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| text.trim().parse().ok());
        let address_space = match Process::myself().and_then(|process| process.limits()) {
            Ok(Limits { max_address_space: Limit { soft_limit: LimitValue::Value(bytes), .. }, .. }) => Some(bytes),
            _ => None,
        };
        [free, of_cgroup, address_space].into_iter().flatten().min().map_or(f64::INFINITY, |bytes| bytes as f64)
    });
    let [needed, available] = [bytes, *AVAILABLE].map(|bytes| bytes / f64::from(1 << 30));
    ensure!(
        needed <= available,
        "{what} needs {needed:.1} GiB, over the limit of the {available:.1} GiB of memory that is available; choose a smaller --dim"
    );
    Ok(())
}
