//! The work of tract's optimised operators, and the flow of a plan.

use opmeter::Site;
use opmeter_core::report::WorkKind;
use opmeter_core::work::Work;
use opmeter_core::{Flow, Step, TensorType};
use opmeter_work::{Operands, Rule, elements};
use tract_linalg::WeightType;
use tract_linalg::mmm::{MMMInputValue, PackedMatrixStorage};
use tract_onnx::prelude::*;
use tract_onnx::tract_core::internal::{Cost, DimLike};
use tract_onnx::tract_core::ops::cnn::{OptMaxPool, OptSumPool};
use tract_onnx::tract_core::ops::matmul::optimized::{MatMulOperand, OptMatMul, ProtoFusedSpec};

/// The operators whose multiply-adds tract counts itself.
const PRODUCTS: [&str; 7] =
    ["OptMatMul", "EinSum", "EinSumMatMul", "Conv", "DepthWiseConv", "DirectSpatialConv", "BlockedConv"];
/// It makes no copy: the product after it reads each patch from the image.
const LAZY_PATCHES: &str = "LazyIm2col";

/// One call of a node.
pub struct NodeCall<'a> {
    pub model: &'a TypedModel,
    pub node: &'a TypedNode,
    pub inputs: &'a [TValue],
    /// The sizes that the plan's symbolic dimensions have in this run.
    pub symbols: &'a SymbolValues,
}

impl NodeCall<'_> {
    /// It is unknown if the size of an output depends on the inputs' values.
    pub fn work(&self) -> Work {
        let name = self.node.op().name();
        if name == LAZY_PATCHES {
            return Work::NONE;
        }
        let outputs = self.node.outputs.iter().map(|output| self.type_of(&output.fact)).collect::<Option<Vec<_>>>();
        let inputs = (0..self.inputs.len()).map(|place| self.input_type(place)).collect::<Option<Vec<_>>>();
        let (Some(inputs), Some(outputs)) = (inputs, outputs) else { return Work::default() };
        let is_constant = |place: &usize| self.fact_of(*place).is_some_and(|fact| fact.konst.is_some());
        let constant_bytes: u64 = (0..inputs.len()).filter(is_constant).filter_map(|place| inputs[place].bytes).sum();
        let packed_bytes = self.packed_bytes();
        let weight_bytes = constant_bytes + packed_bytes.unwrap_or(0);
        let operands = Operands { inputs: &inputs, outputs: &outputs, weight_bytes, packed_bytes };

        if PRODUCTS.contains(&&*name) {
            return self.product(&operands).unwrap_or(operands.unknown());
        }
        if let Some(window) = self.pool_window() {
            let flops = elements(&outputs[0].shape).and_then(|count| count.checked_mul(window));
            return operands.doing(WorkKind::Arithmetic, flops);
        }
        rule_of(&name).map_or(operands.unknown(), |rule| operands.following(rule))
    }

    fn fact_of(&self, input: usize) -> Option<&TypedFact> {
        self.model.outlet_fact(*self.node.inputs.get(input)?).ok()
    }

    fn size(&self, dimension: &TDim) -> Option<u64> {
        Some(dimension.eval(self.symbols).to_usize().ok()? as u64)
    }

    /// A packed matrix has its size beside its shape, which holds only its batch dimensions.
    fn type_of(&self, fact: &TypedFact) -> Option<TensorType> {
        let shape =
            fact.shape.iter().map(|dimension| Some(self.size(dimension)? as i64)).collect::<Option<Vec<_>>>()?;
        let bytes = match &fact.exotic_fact {
            Some(packed) => {
                let of_one: Option<u64> = packed.buffer_sizes().iter().map(|size| self.size(size)).sum();
                of_one.zip(elements(&shape)).map(|(of_one, count)| of_one * count)
            }
            None => elements(&shape).map(|count| count * fact.datum_type.size_of() as u64),
        };
        Some(TensorType { element: format!("{:?}", fact.datum_type), shape, bytes })
    }

    fn input_type(&self, place: usize) -> Option<TensorType> {
        let (source, tensor) = (self.model.node(self.node.inputs.get(place)?.node), &self.inputs[place]);
        if source.op().name() == LAZY_PATCHES {
            return self.type_of(self.model.outlet_fact(source.inputs[0]).ok()?);
        }
        let element_bytes = tensor.datum_type().size_of();
        let bytes = match tensor.storage_as::<PackedMatrixStorage>() {
            Some(packed) => packed.values().iter().map(|matrix| self.bytes_of_packed(&**matrix)).sum(),
            None => tensor.is_plain().then(|| (tensor.len() * element_bytes) as u64),
        };
        let shape = tensor.shape().iter().map(|&size| size as i64).collect();
        Some(TensorType { element: format!("{:?}", tensor.datum_type()), shape, bytes })
    }

    /// Without the padding of its last panel.
    fn bytes_of_packed(&self, matrix: &dyn MMMInputValue) -> Option<u64> {
        match matrix.format().precursor() {
            WeightType::Plain(element) => Some((matrix.k() * matrix.mn() * element.size_of()) as u64),
            _ => self.size(&matrix.format().mem_size(matrix.k().to_dim(), matrix.mn().to_dim())),
        }
    }

    /// The size of the weights that a product holds inside itself.
    fn packed_bytes(&self) -> Option<u64> {
        let mut bytes = 0;
        for step in self.node.op_as::<OptMatMul>().into_iter().flat_map(|product| &product.micro_ops) {
            let ProtoFusedSpec::AddMatMul { a, b, .. } = step else { continue };
            for operand in [a, b] {
                if let MatMulOperand::Const(matrix) = operand {
                    bytes += self.bytes_of_packed(&**matrix)?;
                }
            }
        }
        Some(bytes)
    }

    fn product(&self, operands: &Operands<'_>) -> Option<Work> {
        let facts = self.model.node_input_facts(self.node.id).ok()?;
        let (mut kind, mut multiply_adds) = (WorkKind::Product, None);
        for (cost, count) in self.node.op.cost(&facts).ok()? {
            if let Cost::FMA(number_type) = cost {
                *multiply_adds.get_or_insert(0) += self.size(&count)?;
                if number_type != DatumType::F32 {
                    kind = WorkKind::OtherProduct;
                }
            }
        }
        Some(operands.doing(kind, multiply_adds?.checked_mul(2)))
    }

    /// The elements in a pool's window.
    fn pool_window(&self) -> Option<u64> {
        let of_max = self.node.op_as::<OptMaxPool>().map(|pool| &pool.pool_spec);
        let spec = of_max.or(self.node.op_as::<OptSumPool>().map(|pool| &pool.pool_spec))?;
        Some(spec.kernel_shape.iter().product::<usize>() as u64)
    }
}

/// tract builds some names from those of plain operators: `OptBinChain(Mul+Add)`, `OptAddUnicast`, `Reduce<Sum>`.
fn rule_of(name: &str) -> Option<Rule> {
    if let Some(chain) = name.strip_prefix("OptBinChain(") {
        return Rule::of_chain(&chain.split('+').map(Rule::of).collect::<Option<Vec<_>>>()?);
    }
    let optimised = name.strip_prefix("Opt").and_then(|it| it.strip_suffix("ByScalar").or(it.strip_suffix("Unicast")));
    let reduction = name.strip_suffix("(true)>").or(name.strip_suffix("(false)>"));
    match optimised.or(reduction).unwrap_or(name) {
        // Its scale and bias are nodes of their own.
        "LayerNorm" => Some(Rule::Plain(5)),
        plain => Rule::of(plain),
    }
}

/// `sites` has one for each node that makes a call.
pub fn flow(plan: &TypedSimplePlan, sites: &[Option<Site>]) -> Flow {
    let model = plan.model();
    let (mut steps, mut step_of_node) = (Vec::new(), vec![None; sites.len()]);
    for &node in plan.order_without_consts() {
        let Some(site) = sites[node].clone() else { continue };
        let inputs = model.node(node).inputs.iter().filter_map(|input| step_of_node[input.node]).collect();
        step_of_node[node] = Some(steps.len());
        steps.push(Step { site, inputs, is_result: model.outputs.iter().any(|output| output.node == node) });
    }
    // All outputs of a node are taken to be live until the last use of any.
    Flow { steps, is_estimate: model.nodes().iter().any(|node| node.outputs.len() > 1) }
}
