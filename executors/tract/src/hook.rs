//! From tract's hook to the profiler's calls.

use crate::work::{NodeCall, flow};
use opmeter::sdk::{self, DType, Need, Role};
use opmeter::{Config, Profiler, Site};
use opmeter_core::SiteInfo;
use opmeter_core::executor::{Counting, Executor, HOST_DEVICE, Tensors};
use opmeter_onnx::{Structure, is_product, layer_in_path};
use smallvec::SmallVec;
use std::sync::Arc;
use tract_linalg::mmm::PackedMatrixStorage;
use tract_onnx::prelude::*;
use tract_onnx::tract_core::internal::ensure;
use tract_onnx::tract_core::plan::eval;

pub const TRACT: Executor = Executor {
    name: Some("tract"),
    tensors: Tensors::Partly {
        caveat: "tract keeps packed weights inside its operators, so tensor sizes leave those out",
    },
    counting: Counting::ByFormula,
    ..Executor::PLAIN
};

/// A plan with a profiler on it, for your own loop. Each call of [`Profiled::run`] is one run.
pub struct Profiled {
    plan: Arc<TypedSimplePlan>,
    profiler: Profiler,
    model: String,
    /// For each node.
    sites: Vec<Option<Site>>,
}

impl Profiled {
    /// Makes a profiler for this plan.
    pub fn new(plan: &Arc<TypedSimplePlan>, config: Config) -> opmeter::Result<Self> {
        Self::named(plan, config, "", &Structure::default())
    }

    /// As `new`, with the name that the report gives the model, and the structure of its file.
    #[doc(hidden)]
    pub fn named(
        plan: &Arc<TypedSimplePlan>,
        config: Config,
        model: &str,
        structure: &Structure,
    ) -> opmeter::Result<Self> {
        let profiler = Profiler::for_executor(config, TRACT)?;
        let sites = sites(plan, &profiler, structure);
        profiler.describe_flow(model, flow(plan, &sites));
        Ok(Self { plan: Arc::clone(plan), model: model.into(), sites, profiler })
    }

    /// For [`Profiler::report`] and [`Profiler::reset`].
    pub fn profiler(&self) -> &Profiler {
        &self.profiler
    }

    /// In place of `plan.run(inputs)`.
    pub fn run(&self, inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        self.run_state(&mut self.plan.spawn()?, inputs)
    }

    /// In place of `state.run(inputs)`, for a state of the same plan.
    pub fn run_state(&self, state: &mut TypedSimpleState, inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        ensure!(Arc::ptr_eq(state.plan(), &self.plan), "the state belongs to another plan than the one being profiled");
        let profiler = &self.profiler;
        let run = profiler.begin_run_of(&self.model);
        if !profiler.is_measuring() {
            let outputs = state.run(inputs)?;
            run.end();
            return Ok(outputs);
        }
        let with_values = profiler.needs(Need::Values);
        let with_outputs = with_values || profiler.needs(Need::Shapes);
        let outputs = state.run_plan_with_eval(inputs, |context, op_state, node, inputs| -> TractResult<_> {
            let Some(site) = &self.sites[node.id] else { return eval(context, op_state, node, inputs) };
            // The views end here: holding a clone of an input would stop operators from working in place.
            let work = || NodeCall { model: self.plan.model(), node, inputs: &inputs, symbols: context.symbols }.work();
            with_views(&inputs, Role::Input, with_values, |views| profiler.start_counted(site, views, work));
            let outputs = eval(context, op_state, node, inputs)?;
            if with_outputs {
                with_views(&outputs, Role::Output, with_values, |views| profiler.stop_with(views))
            } else {
                profiler.stop()
            }?;
            Ok(outputs)
        })?;
        run.end();
        Ok(outputs)
    }
}

/// Gives each node its site. Inputs and constants do no work, and get none.
pub fn sites(plan: &TypedSimplePlan, profiler: &Profiler, structure: &Structure) -> Vec<Option<Site>> {
    profiler.describe("threads", tract_linalg::multithread::current_executor_threads());
    let site = |node: &TypedNode| {
        let mut op = node.op().name().to_string();
        if op.contains("Scan") || op == "IfThenElse" {
            op += " (opaque)";
            profiler.note("a row marked `(opaque)` holds its whole body, whose nodes tract does not show");
        }
        let info = || {
            let origin = origin_of(plan.model(), node, structure);
            let in_file = origin.and_then(|place| structure.layer(place));
            SiteInfo {
                layer: in_file.map(Vec::from).or_else(|| layer_in_path(&node.name)).unwrap_or_default(),
                attributes: origin.map(|place| structure.nodes[place].attributes.clone()).unwrap_or_default(),
                ..SiteInfo::new(&node.name, &op, HOST_DEVICE)
            }
        };
        (op != "Source" && op != "Const").then(|| profiler.intern(&info()))
    };
    plan.model().nodes().iter().map(site).collect()
}

/// The place of the file's node that this one was made from, which tract names it after.
fn origin_of(model: &TypedModel, node: &TypedNode, structure: &Structure) -> Option<usize> {
    let is_packing = |node: &&TypedNode| node.op().name().ends_with("Pack");
    let mut origin = structure.origin_of(&node.name);
    if is_product(&node.op().name()) && !is_packing(&node) {
        // A product has the name of the last node that was fused into it. What packs an operand for it alone has its own.
        let mut packings = node.inputs.iter().map(|input| model.node(input.node)).filter(is_packing);
        let own_packing = packings.find(|packing| packing.outputs[0].successors.len() == 1);
        let of_packing = own_packing.and_then(|packing| structure.origin_of(&packing.name));
        origin = of_packing.or(origin.map(|last| structure.product_before(last)));
    }
    origin
}

/// Room for the shape of a packed matrix: its batch dimensions, its rows or columns, and the dimension summed over.
type PackedShape = [usize; 6];

/// Shows tensors to `show`. Up to eight need no allocation.
#[inline(always)]
pub fn with_views<T>(
    tensors: &[TValue],
    role: Role,
    with_values: bool,
    show: impl FnOnce(&[sdk::Tensor<'_>]) -> T,
) -> T {
    let mut rooms = SmallVec::<[PackedShape; 8]>::from_elem(PackedShape::default(), tensors.len());
    let mut views = SmallVec::<[sdk::Tensor<'_>; 8]>::new();
    for (tensor, room) in tensors.iter().zip(&mut rooms) {
        views.push(view(tensor, room, role, with_values));
    }
    show(&views)
}

/// tract packs the operands of a product, and the tensor's own shape then holds only the batch dimensions.
#[inline(always)]
fn shape_of<'a>(tensor: &'a Tensor, room: &'a mut PackedShape) -> &'a [usize] {
    let packed = if tensor.is_plain() { None } else { tensor.storage_as::<PackedMatrixStorage>() };
    match (packed.and_then(|packed| packed.values().first()), room.get_mut(..tensor.rank() + 2)) {
        (Some(matrix), Some(shape)) => {
            shape[..tensor.rank()].copy_from_slice(tensor.shape());
            shape[tensor.rank()..].copy_from_slice(&[matrix.mn(), matrix.k()]);
            shape
        }
        _ => tensor.shape(),
    }
}

/// DLPack's codes for families of element types.
mod family {
    pub const INT: u8 = 0;
    pub const UINT: u8 = 1;
    pub const FLOAT: u8 = 2;
    pub const OPAQUE: u8 = 3;
    pub const BOOL: u8 = 6;
}

#[inline(always)]
fn element_type(datum: DatumType) -> DType {
    use DatumType::*;
    let family = match datum {
        F16 | F32 | F64 => family::FLOAT,
        I8 | QI8(_) | I16 | I32 | QI32(_) | I64 => family::INT,
        U8 | QU8(_) | U16 | U32 | U64 => family::UINT,
        Bool => family::BOOL,
        _ => return DType::new(family::OPAQUE, 0),
    };
    DType::new(family, 8 * datum.size_of() as u8)
}

#[inline(always)]
fn view<'a>(tensor: &'a TValue, room: &'a mut PackedShape, role: Role, with_values: bool) -> sdk::Tensor<'a> {
    let dtype = element_type(tensor.datum_type());
    let shape = shape_of(tensor, room);
    const { assert!(size_of::<usize>() == size_of::<i64>()) };
    // SAFETY: the two types have one size, and any bits are a valid `i64`.
    let shape = unsafe { std::slice::from_raw_parts(shape.as_ptr().cast::<i64>(), shape.len()) };
    let view = sdk::Tensor::new(role, dtype, shape);
    if with_values && dtype.code != family::OPAQUE && tensor.is_plain_ram() {
        view.with_data(tensor.as_bytes())
    } else {
        view
    }
}
