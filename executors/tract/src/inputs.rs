//! A model's inputs: read from .npy files, or made from a fixed seed.

use npyz::{DType, NpyFile, Order, TypeChar};
use std::io::BufReader;
use std::path::Path;
use tract_onnx::prelude::*;
use tract_onnx::tract_core::internal::{DimLike, TractErrorContext, bail, ensure};
use tract_onnx::tract_core::ops::{array::Gather, cast::Cast, change_axes::AxisOp};

pub fn read_npy(path: &Path) -> TractResult<Tensor> {
    let read = || {
        let file = std::fs::File::open(path)?;
        let size = file.metadata()?.len();
        let file = NpyFile::new(BufReader::new(file))?;
        let DType::Plain(dtype) = file.dtype() else { bail!("it holds records, not numbers") };
        let bytes = file.shape().iter().fold(dtype.size_field(), |bytes, &n| bytes.saturating_mul(n));
        ensure!(bytes <= size, "it is truncated: its shape {:?} needs {bytes} bytes", file.shape());
        let mut shape: Vec<_> = file.shape().iter().map(|&size| size as usize).collect();
        let is_transposed = file.order() == Order::Fortran;
        if is_transposed {
            shape.reverse();
        }
        let tensor = match (dtype.type_char(), dtype.size_field()) {
            (TypeChar::Float, 2) => Tensor::from_shape(&shape, &file.into_vec::<f16>()?),
            (TypeChar::Float, 4) => Tensor::from_shape(&shape, &file.into_vec::<f32>()?),
            (TypeChar::Float, 8) => Tensor::from_shape(&shape, &file.into_vec::<f64>()?),
            (TypeChar::Int, 1) => Tensor::from_shape(&shape, &file.into_vec::<i8>()?),
            (TypeChar::Int, 2) => Tensor::from_shape(&shape, &file.into_vec::<i16>()?),
            (TypeChar::Int, 4) => Tensor::from_shape(&shape, &file.into_vec::<i32>()?),
            (TypeChar::Int, 8) => Tensor::from_shape(&shape, &file.into_vec::<i64>()?),
            (TypeChar::Uint, 1) => Tensor::from_shape(&shape, &file.into_vec::<u8>()?),
            (TypeChar::Uint, 2) => Tensor::from_shape(&shape, &file.into_vec::<u16>()?),
            (TypeChar::Uint, 4) => Tensor::from_shape(&shape, &file.into_vec::<u32>()?),
            (TypeChar::Uint, 8) => Tensor::from_shape(&shape, &file.into_vec::<u64>()?),
            (TypeChar::Bool, _) => Tensor::from_shape(&shape, &file.into_vec::<bool>()?),
            _ => bail!("its type `{dtype}` is not supported"),
        }?;
        if is_transposed { tensor.permute_axes(&(0..shape.len()).rev().collect::<Vec<_>>()) } else { Ok(tensor) }
    };
    read().with_context(|| format!("cannot read {} as .npy", path.display()))
}

/// Floats lie in [-1, 1). Integers that index a table lie inside it, and any others, such as masks, are 1.
pub fn generate(
    model: &TypedModel,
    input: OutletId,
    shape: &[usize],
    random: &mut fastrand::Rng,
) -> TractResult<Tensor> {
    let (dtype, count) = (model.outlet_fact(input)?.datum_type, shape.iter().product());
    let tensor = if dtype.is_float() {
        Tensor::from_shape(shape, &(0..count).map(|_| 2.0 * random.f32() - 1.0).collect::<Vec<_>>())?
    } else if matches!(dtype, DatumType::U8 | DatumType::I8) && table_size(model, input).is_none() {
        Tensor::from_shape(shape, &(0..count).map(|_| random.i8(0..)).collect::<Vec<_>>())?
    } else {
        let range = table_size(model, input).map_or(1..2, |size| 0..size.max(1) as i64);
        Tensor::from_shape(shape, &(0..count).map(|_| random.i64(range.clone())).collect::<Vec<_>>())?
    };
    Ok(tensor.cast_to_dt(dtype)?.into_owned())
}

/// The least size of the tables that this value is looked up in, through any casts and reshapes.
fn table_size(model: &TypedModel, value: OutletId) -> Option<usize> {
    let size = |user: &InletId| {
        let node = model.node(user.node);
        match node.op_as::<Gather>() {
            Some(gather) if user.slot == 1 => {
                model.outlet_fact(node.inputs[0]).ok()?.shape[gather.axis].to_usize().ok()
            }
            _ if node.op_is::<Cast>() || node.op_is::<AxisOp>() => table_size(model, node.id.into()),
            _ => None,
        }
    };
    model.outlet_successors(value).iter().filter_map(size).min()
}
