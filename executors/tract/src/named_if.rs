//! tract names every If node "If", and so cannot load a model that has two. This gives each the name of its node.

use tract_onnx::model::{Onnx, ParsingContext};
use tract_onnx::pb::NodeProto;
use tract_onnx::tract_hir::internal::*;

/// tract's own If, with all but its name.
#[derive(Clone, Debug)]
struct NamedIf(Box<dyn InferenceOp>);

pub fn register(onnx: &mut Onnx) {
    onnx.op_register.insert("If", build);
}

fn build(context: &ParsingContext, node: &NodeProto) -> TractResult<(Box<dyn InferenceOp>, Vec<String>)> {
    let build_original = *tract_onnx::onnx().op_register.0.get("If").context("tract has no If")?;
    let (original, captured_values) = build_original(context, node)?;
    Ok((Box::new(NamedIf(original)), captured_values))
}

impl PartialEq for NamedIf {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_op() == other.0.as_op()
    }
}

impl Eq for NamedIf {}

impl Op for NamedIf {
    fn name(&self) -> StaticName {
        self.0.name()
    }

    not_a_typed_op!();
}

impl EvalOp for NamedIf {
    fn eval(&self, context: &EvalContext, inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        self.0.eval(context, inputs)
    }

    fn eval_out_of_plan(&self, inputs: TVec<TValue>) -> TractResult<Option<TVec<TValue>>> {
        self.0.eval_out_of_plan(inputs)
    }
}

impl InferenceOp for NamedIf {
    fn infer_facts(
        &mut self,
        inputs: TVec<&InferenceFact>,
        outputs: TVec<&InferenceFact>,
        observed: TVec<&InferenceFact>,
    ) -> TractResult<(TVec<InferenceFact>, TVec<InferenceFact>, TVec<InferenceFact>)> {
        self.0.infer_facts(inputs, outputs, observed)
    }

    fn nboutputs(&self) -> TractResult<usize> {
        self.0.nboutputs()
    }

    fn to_typed(
        &self,
        source: &InferenceModel,
        node: &InferenceNode,
        target: &mut TypedModel,
        mapping: &HashMap<OutletId, OutletId>,
    ) -> TractResult<TVec<OutletId>> {
        let first_new = target.nodes().len();
        let outputs = self.0.to_typed(source, node, target, mapping)?;
        // With a constant condition it becomes one constant for each output.
        for (place, new) in target.nodes_mut()[first_new..].iter_mut().enumerate() {
            new.name = if place == 0 { node.name.clone() } else { format!("{}.{place}", node.name) };
        }
        Ok(outputs)
    }

    as_op!();
}
