//! From tract's hook to the profiler's calls.

use opmeter::sdk::{self, DType, Need, Role};
use opmeter::{Config, Profiler, Site};
use std::sync::Arc;
use tract_linalg::mmm::PackedMatrixStorage;
use tract_onnx::prelude::*;
use tract_onnx::tract_core::internal::ensure;
use tract_onnx::tract_core::plan::eval;

/// A plan with a profiler on it, for your own loop. Each call of [`Profiled::run`] is one run.
pub struct Profiled {
    plan: Arc<TypedSimplePlan>,
    profiler: Profiler,
    /// For each node.
    sites: Vec<Option<Site>>,
}

impl Profiled {
    /// Makes a profiler for this plan.
    pub fn new(plan: &Arc<TypedSimplePlan>, config: Config) -> opmeter::Result<Self> {
        let profiler = Profiler::new(config)?;
        if profiler.needs(Need::Shapes) {
            profiler
                .note("tract keeps packed weights inside its operators, so tensor sizes and bandwidth leave those out");
        }
        Ok(Self { plan: Arc::clone(plan), sites: sites(plan, &profiler), profiler })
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
        let run = profiler.begin_run();
        let with_values = profiler.needs(Need::Values);
        let with_outputs = with_values || profiler.needs(Need::Shapes);
        let outputs = state.run_plan_with_eval(inputs, |context, op_state, node, inputs| -> TractResult<_> {
            let Some(site) = &self.sites[node.id] else { return eval(context, op_state, node, inputs) };
            // The views end here: holding a clone of an input would stop operators from working in place.
            with_views(&inputs, Role::Input, with_values, |views| profiler.start_with(site, views));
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

/// Describes the executor, and gives each node its site. Inputs and constants do no work, and get none.
pub fn sites(plan: &TypedSimplePlan, profiler: &Profiler) -> Vec<Option<Site>> {
    profiler.describe("executor", "tract");
    profiler.describe("threads", tract_linalg::multithread::current_executor_threads());
    let site = |node: &TypedNode| {
        let mut op = node.op().name().to_string();
        if op.contains("Scan") || op == "IfThenElse" {
            op += " (opaque)";
            profiler.note("a row marked `(opaque)` holds its whole body, whose nodes tract does not show");
        }
        (op != "Source" && op != "Const").then(|| profiler.site(&node.name, &op, "cpu0"))
    };
    plan.model().nodes().iter().map(site).collect()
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
    let (mut few_shapes, mut many_shapes) = ([PackedShape::default(); 8], Vec::new());
    let mut few = [sdk::Tensor::new(role, DType::F32, &[]); 8];
    let view = |(tensor, room): (_, _)| view(tensor, room, role, with_values);
    if tensors.len() > few.len() {
        many_shapes.resize(tensors.len(), PackedShape::default());
        return show(&tensors.iter().zip(&mut many_shapes).map(view).collect::<Vec<_>>());
    }
    few.iter_mut().zip(tensors.iter().zip(&mut few_shapes).map(view)).for_each(|(slot, view)| *slot = view);
    show(&few[..tensors.len()])
}

/// tract packs the operands of a product, and the tensor's own shape then holds only the batch dimensions.
#[inline(always)]
fn shape_of<'a>(tensor: &'a Tensor, room: &'a mut PackedShape) -> &'a [usize] {
    let packed = if tensor.is_plain() { None } else { tensor.storage_as::<PackedMatrixStorage>() };
    match (packed.and_then(|packed| packed.values().first()), room.get_mut(..tensor.rank() + 2)) {
        (Some(matrix), Some(shape)) => {
            shape
                .iter_mut()
                .zip(tensor.shape().iter().copied().chain([matrix.mn(), matrix.k()]))
                .for_each(|(to, size)| *to = size);
            shape
        }
        _ => tensor.shape(),
    }
}

#[inline(always)]
fn view<'a>(tensor: &'a TValue, room: &'a mut PackedShape, role: Role, with_values: bool) -> sdk::Tensor<'a> {
    use DatumType::*;
    let (code, bits) = match tensor.datum_type() {
        F32 => (2, 32),
        F16 => (2, 16),
        F64 => (2, 64),
        I8 | QI8(_) => (0, 8),
        I16 => (0, 16),
        I32 | QI32(_) => (0, 32),
        I64 => (0, 64),
        U8 | QU8(_) => (1, 8),
        U16 => (1, 16),
        U32 => (1, 32),
        U64 => (1, 64),
        Bool => (6, 8),
        _ => (3, 0),
    };
    let shape = shape_of(tensor, room);
    const { assert!(size_of::<usize>() == size_of::<i64>()) };
    // SAFETY: the two types have one size, and any bits are a valid `i64`.
    let shape = unsafe { std::slice::from_raw_parts(shape.as_ptr().cast::<i64>(), shape.len()) };
    let view = sdk::Tensor::new(role, DType::new(code, bits), shape);
    if with_values && code != 3 && tensor.is_plain_ram() { view.with_data(tensor.as_bytes()) } else { view }
}
