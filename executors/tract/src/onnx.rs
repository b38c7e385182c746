//! Loading an ONNX file for `opmeter run`. Not a public interface.

use opmeter_onnx::{Array, Choices, Element, Graph, Inputs, Structure, fits_in_memory};
use std::path::Path;
use std::sync::Arc;
use tract_onnx::pb::type_proto;
use tract_onnx::prelude::*;
use tract_onnx::tract_core::internal::{TractErrorContext, bail, ensure};

/// A model that is ready to run.
pub struct Model {
    /// Optimised for the shapes of `inputs`.
    pub plan: Arc<TypedSimplePlan>,
    /// One for each of the model's inputs.
    pub inputs: TVec<TValue>,
    /// That of its file.
    pub structure: Structure,
}

/// Makes tract use this many threads from now on.
pub fn set_threads(threads: usize) {
    use tract_linalg::multithread::{Executor, set_default_executor};
    set_default_executor(if threads > 1 { Executor::multithread(threads) } else { Executor::SingleThread });
}

/// Loads a model with generated inputs of the default sizes.
pub fn load_with_defaults(path: &Path) -> TractResult<Model> {
    load(path, &Inputs::make(&Graph::read(path)?, &Choices::default())?)
}

/// Loads a model, and optimises it for these inputs.
pub fn load(path: &Path, inputs: &Inputs) -> TractResult<Model> {
    let mut tensors = TVec::<TValue>::new();
    for input in &inputs.values {
        ensure!(!input.is_sequence, "its input `{}` is a sequence", input.name);
        tensors.push(tensor_of(&input.arrays[0]).with_context(|| format!("its input `{}`", input.name))?.into());
    }
    let mut model = parse(path)?;
    for (place, tensor) in tensors.iter().enumerate() {
        model.set_input_fact(place, InferenceFact::dt_shape(tensor.datum_type(), tensor.shape()))?;
    }
    let typed = model.into_typed()?;
    for node in typed.nodes() {
        for output in &node.outputs {
            let shape = output.fact.shape.as_concrete().unwrap_or_default();
            fits_in_memory(shape, output.fact.datum_type.size_of(), 0.0, &format!("the output of `{}`", node.name))?;
        }
    }
    let structure = Structure::of_file(path).unwrap_or_default();
    Ok(Model { plan: typed.into_optimized()?.into_runnable()?, inputs: tensors, structure })
}

fn parse(path: &Path) -> TractResult<InferenceModel> {
    // The file's own shapes are symbolic, and would clash with the sizes chosen here.
    let mut onnx = tract_onnx::onnx().with_ignore_output_shapes(true).with_ignore_value_info(true);
    crate::named_if::register(&mut onnx);
    let mut proto = onnx.proto_model_for_path(path)?;
    for input in proto.graph.iter_mut().flat_map(|graph| &mut graph.input) {
        // tract reads a dimension's name as arithmetic, and refuses many that exporters write.
        if let Some(type_proto::Value::TensorType(tensor)) = input.r#type.as_mut().and_then(|it| it.value.as_mut()) {
            tensor.shape = None;
        }
    }
    Ok(onnx.parse(&proto, path.parent().and_then(Path::to_str))?.model)
}

fn tensor_of(array: &Array) -> TractResult<Tensor> {
    let datum_type = match array.element {
        Element::Float(2) => DatumType::F16,
        Element::Float(4) => DatumType::F32,
        Element::Float(8) => DatumType::F64,
        Element::Int(1) => DatumType::I8,
        Element::Int(2) => DatumType::I16,
        Element::Int(4) => DatumType::I32,
        Element::Int(8) => DatumType::I64,
        Element::Uint(1) => DatumType::U8,
        Element::Uint(2) => DatumType::U16,
        Element::Uint(4) => DatumType::U32,
        Element::Uint(8) => DatumType::U64,
        Element::Bool => {
            return Tensor::from_shape(&array.shape, &Vec::from_iter(array.bytes.iter().map(|&it| it != 0)));
        }
        Element::String => {
            let texts = array.bytes.iter().map(|&character| char::from(character).to_string()).collect();
            return Ok(tract_ndarray::ArrayD::from_shape_vec(&*array.shape, texts)?.into_tensor());
        }
        other => bail!("it has the type {other}"),
    };
    // SAFETY: any bytes are valid numbers, and an array has as many as its shape needs.
    unsafe { Tensor::from_raw_dt(datum_type, &array.shape, &array.bytes) }
}
