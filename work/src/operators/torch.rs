//! PyTorch's operators.
//!
//! They call each other: `conv2d` calls `convolution`, which calls `mkldnn_convolution`. A row's rate is its work over
//! its self time, so the work must go to the innermost operator that does it, and to that one alone. [`Handed`] sees to that.

use super::operands::{Operands, elements, product_kind};
use super::rules::Rule;
use opmeter_core::TensorType;
use opmeter_core::report::WorkKind;
use opmeter_core::work::{Amount, Work};

/// How the work of one of PyTorch's operators follows from its arguments. A tensor's place counts tensors alone, and
/// an argument's place counts all arguments.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Formula {
    /// From the sizes of its tensors.
    Sizes(Rule),
    /// It writes its first tensor without reading it.
    Overwrite,
    /// A product of matrices.
    Matrices {
        /// The place of the tensor on the left.
        left: usize,
    },
    /// A product whose right operand is a vector.
    Vector {
        /// The place of the tensor on the left.
        left: usize,
    },
    /// A product of its first tensor with weights that are packed into an object.
    PackedLinear,
    /// Of its first tensor with its second.
    Convolution(Transposed),
    /// The gradients of a convolution, from that of its output, its input and its weights.
    ConvolutionGradients(Transposed),
    /// Of queries, keys and values.
    Attention,
    /// The gradients of that, from that of its output and the same three.
    AttentionGradients,
    /// One layer and direction of an LSTM.
    Recurrence,
    /// A pool whose window is its second argument.
    Pool {
        /// How many dimensions the window has.
        rank: usize,
    },
}

/// Whether a convolution is a transposed one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transposed {
    /// It is not.
    No,
    /// It is.
    Yes,
    /// The argument at this place says.
    ByArgument(usize),
}

/// What opmeter knows about one of PyTorch's operators.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TorchOperator {
    /// It gives another view of a tensor.
    View,
    /// It only allocates, checks, or calls other operators.
    Bookkeeping,
    /// It computes or copies, unless it hands that on to another.
    Kernel(Formula),
    /// Nothing is known.
    Unknown,
}

const VIEWS: &str = "view _unsafe_view _reshape_alias alias as_strided detach diagonal expand lift_fresh permute select \
    slice split split_with_sizes squeeze t transpose unbind unfold unsafe_split unsafe_split_with_sizes unsqueeze \
    view_as_complex view_as_real _conj _neg_view";

/// Those that PyTorch itself lists as composite need not be here.
const BOOKKEEPING: &str = "empty empty_like empty_strided empty_permuted new_empty new_empty_strided resize resize_as set \
    _empty_affine_quantized _local_scalar_dense scalar_tensor is_same_size _has_same_storage_numel _assert_async \
    _assert_tensor_metadata _fused_sdp_choice zeros zeros_like new_zeros ones ones_like new_ones full full_like new_full \
    rand rand_like randn randn_like clone _to_copy stack repeat constant_pad_nd slice_backward select_backward \
    _safe_softmax _is_all_true _is_any_true _native_multi_head_attention _transformer_encoder_layer_fwd";

/// Names lack `aten::`, and the underscore at the end of one that works in place. A few that PyTorch lists as composite
/// are here, since they can compute by themselves.
const FORMULAS: &[(Formula, &str)] = &[
    (
        Formula::Matrices { left: 0 },
        "mm bmm _int_mm _scaled_mm _weight_int8pack_mm _weight_int4pack_mm_for_cpu mkldnn::_linear_pointwise",
    ),
    (Formula::Matrices { left: 1 }, "addmm baddbmm addbmm _addmm_activation"),
    (Formula::Vector { left: 0 }, "mv dot vdot"),
    (Formula::Vector { left: 1 }, "addmv"),
    (
        Formula::PackedLinear,
        "quantized::linear quantized::linear_relu quantized::linear_dynamic quantized::linear_relu_dynamic",
    ),
    (Formula::Convolution(Transposed::ByArgument(6)), "convolution _convolution"),
    (
        Formula::Convolution(Transposed::No),
        "mkldnn_convolution _slow_conv2d_forward slow_conv3d_forward slow_conv_dilated2d slow_conv_dilated3d \
         _nnpack_spatial_convolution",
    ),
    (Formula::Convolution(Transposed::Yes), "slow_conv_transpose2d slow_conv_transpose3d"),
    (Formula::ConvolutionGradients(Transposed::ByArgument(7)), "convolution_backward"),
    (Formula::ConvolutionGradients(Transposed::No), "_slow_conv2d_backward"),
    (Formula::Attention, "_scaled_dot_product_flash_attention_for_cpu"),
    (Formula::AttentionGradients, "_scaled_dot_product_flash_attention_for_cpu_backward"),
    (Formula::Recurrence, "mkldnn_rnn_layer"),
    (Formula::Pool { rank: 1 }, "max_pool1d"),
    (Formula::Pool { rank: 2 }, "max_pool2d_with_indices avg_pool2d"),
    (Formula::Pool { rank: 3 }, "max_pool3d_with_indices avg_pool3d"),
    (Formula::Overwrite, "copy fill zero"),
    (
        Formula::Sizes(Rule::Move),
        "cat arange flip roll tril triu upsample_nearest1d upsample_nearest2d upsample_nearest3d pixel_shuffle \
         reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d",
    ),
    (Formula::Sizes(Rule::Take), "embedding index_select index gather"),
    (
        Formula::Sizes(Rule::Plain(1)),
        "ge le rsub clamp_min clamp_max masked_fill threshold threshold_backward bitwise_and bitwise_or bitwise_xor \
         bitwise_not isneginf isposinf",
    ),
    (Formula::Sizes(Rule::Reduce(1)), "all any amax amin _adaptive_avg_pool2d _adaptive_avg_pool3d"),
    (Formula::Sizes(Rule::Reduce(2)), "linalg_vector_norm"),
    (Formula::Sizes(Rule::Reduce(3)), "var std var_mean std_mean"),
    (Formula::Sizes(Rule::Plain(2)), "clamp hardtanh hardtanh_backward leaky_relu_backward _prelu_kernel"),
    (Formula::Sizes(Rule::Plain(3)), "addcmul lerp mse_loss mse_loss_backward sigmoid_backward tanh_backward"),
    (Formula::Sizes(Rule::Transcendental(1)), "log1p log2 log10 expm1 exp2 remainder fmod"),
    (Formula::Sizes(Rule::Transcendental(3)), "addcdiv"),
    (Formula::Sizes(Rule::Plain(7)), "native_layer_norm native_group_norm"),
    (Formula::Sizes(Rule::Plain(2)), "native_batch_norm _native_batch_norm_legit_no_training"),
    // Each of these is taken to do twice what its forward operator does.
    (
        Formula::Sizes(Rule::Plain(14)),
        "native_layer_norm_backward native_group_norm_backward native_batch_norm_backward",
    ),
    (Formula::Sizes(Rule::Transcendental(10)), "gelu_backward"),
    (Formula::Sizes(Rule::Transcendental(4)), "silu_backward _log_softmax_backward_data"),
    (Formula::Sizes(Rule::Plain(4)), "_softmax_backward_data"),
    (Formula::Sizes(Rule::Plain(1)), "max_pool2d_with_indices_backward avg_pool2d_backward"),
];

impl TorchOperator {
    /// From a name such as `aten::add_`. `is_composite` says that PyTorch defines the operator by calls of others.
    pub fn named(name: &str, is_composite: bool) -> Self {
        let in_aten = name.strip_prefix("aten::");
        let plain = in_aten.unwrap_or(name).trim_end_matches('_');
        // Autograd records its own `detach` with no namespace.
        if in_aten.is_none() && !name.contains("::") && name != "detach" {
            return Self::Unknown;
        }
        let is_among = |names: &str| names.split_ascii_whitespace().any(|known| known == plain);
        if is_among(VIEWS) {
            return Self::View;
        }
        if let Some(&(formula, _)) = FORMULAS.iter().find(|(_, names)| is_among(names)) {
            return Self::Kernel(formula);
        }
        // On the CPU, an operator on lists of tensors calls the plain one for each.
        if is_composite || is_among(BOOKKEEPING) || plain.starts_with("_foreach_") {
            return Self::Bookkeeping;
        }
        // The other executors' names for arithmetic mean the same here. Those for moving data do not.
        match in_aten.and_then(Rule::of) {
            Some(rule @ (Rule::Plain(_) | Rule::Reduce(_) | Rule::Transcendental(_))) => {
                Self::Kernel(Formula::Sizes(rule))
            }
            _ => Self::Unknown,
        }
    }
}

/// The arguments of a call that are no tensors, as far as its work depends on them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Options {
    /// The argument that [`Formula::flag`] names.
    pub flag: bool,
    /// The elements in a pool's window.
    pub window: u64,
}

impl Formula {
    /// The place of the boolean argument that it needs: whether a convolution is transposed, or attention is causal.
    pub fn flag(self) -> Option<usize> {
        match self {
            Self::Convolution(Transposed::ByArgument(place))
            | Self::ConvolutionGradients(Transposed::ByArgument(place)) => Some(place),
            Self::Attention => Some(4),
            Self::AttentionGradients => Some(7),
            _ => None,
        }
    }

    /// The work of one call, with that of the calls inside it.
    pub fn work(self, operands: &Operands<'_>, options: Options) -> Work {
        let product = |multiply_adds: Option<u64>| {
            let kind = operands.inputs.first().map_or(WorkKind::Unknown, product_kind);
            operands.doing(kind, multiply_adds.and_then(|count| count.checked_mul(2)))
        };
        match self {
            Self::Sizes(rule) => operands.following(rule),
            Self::Overwrite => {
                let inputs = operands.inputs.get(1..).unwrap_or_default();
                Operands { inputs, ..*operands }.doing(WorkKind::Movement, Some(0))
            }
            Self::Pool { .. } => {
                let outputs = operands.outputs.first().and_then(|output| elements(&output.shape));
                operands.doing(WorkKind::Arithmetic, outputs.and_then(|count| count.checked_mul(options.window)))
            }
            Self::PackedLinear => {
                let work = product(self.multiply_adds(operands, options));
                Work { kind: WorkKind::OtherProduct, bytes: Amount::Unknown, ..work }
            }
            Self::Attention | Self::AttentionGradients if options.flag => {
                // It is causal, and may skip the half of the scores that it masks.
                let work = product(self.multiply_adds(operands, options));
                Work { flops: work.flops.estimated(), ..work }
            }
            _ => product(self.multiply_adds(operands, options)),
        }
    }

    /// `None` if the tensors are not as the operator should have them.
    fn multiply_adds(self, operands: &Operands<'_>, options: Options) -> Option<u64> {
        let input = |place: usize| Some(&operands.inputs.get(place)?.shape[..]);
        let output = &operands.outputs.first()?.shape[..];
        let is_transposed = |transposed| transposed == Transposed::Yes || transposed != Transposed::No && options.flag;
        match self {
            Self::Matrices { left } => elements(&[input(left)?, &[*output.last()?]].concat()),
            Self::PackedLinear => elements(&[input(0)?, &[*output.last()?]].concat()),
            Self::Vector { left } => elements(input(left)?),
            Self::Convolution(transposed) => {
                convolution(if is_transposed(transposed) { input(0)? } else { output }, input(1)?)
            }
            Self::ConvolutionGradients(transposed) => {
                let filters = input(2)?;
                // The gradient of the input, and that of the weights, each take as much as the convolution did.
                let gradients = operands.outputs.iter().filter(|gradient| gradient.shape.len() == filters.len());
                let forward = convolution(if is_transposed(transposed) { input(1)? } else { input(0)? }, filters)?;
                forward.checked_mul(gradients.count() as u64)
            }
            Self::Attention => attention(operands.inputs, [1, 1]),
            // It makes the scores again, and then two products for each of the two that the forward operator has.
            Self::AttentionGradients => attention(operands.inputs.get(1..)?, [3, 2]),
            Self::Recurrence => {
                let weights = elements(input(1)?)?.checked_add(elements(input(2)?)?)?;
                elements(input(0)?.get(..2)?)?.checked_mul(weights)
            }
            Self::Sizes(_) | Self::Overwrite | Self::Pool { .. } => None,
        }
    }
}

/// Each element of `tensor` meets one filter, which is all but the first dimension of the weights.
fn convolution(tensor: &[i64], filters: &[i64]) -> Option<u64> {
    elements(&[tensor, filters.get(1..)?].concat())
}

/// `products` says how many run over the size of a key, and how many over that of a value.
fn attention(tensors: &[TensorType], products: [i64; 2]) -> Option<u64> {
    let [queries, keys, values, ..] = tensors else { return None };
    let (&[batch, heads, rows, key_size], &[_, _, columns, _]) = (&queries.shape[..], &keys.shape[..]) else {
        return None;
    };
    elements(&[batch, heads, rows, columns, products[0] * key_size + products[1] * values.shape.last()?])
}

/// The work that the calls inside an open call have been given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Handed {
    product_flops: u64,
    other_flops: u64,
    moved_bytes: u64,
}

impl Handed {
    /// Adds a call that has ended: its own work, and what it had handed on.
    pub fn add(&mut self, own: &Work, further: Self) {
        *self = Self {
            product_flops: self.product_flops.saturating_add(further.product_flops),
            other_flops: self.other_flops.saturating_add(further.other_flops),
            moved_bytes: self.moved_bytes.saturating_add(further.moved_bytes),
        };
        let (sum, amount) = match own.kind {
            WorkKind::Product | WorkKind::OtherProduct => (&mut self.product_flops, own.flops),
            WorkKind::Arithmetic | WorkKind::Transcendental => (&mut self.other_flops, own.flops),
            WorkKind::Movement | WorkKind::Indexing => (&mut self.moved_bytes, own.bytes),
            _ => return,
        };
        *sum = sum.saturating_add(amount.number().unwrap_or(0));
    }

    /// What is left to a call itself, of all the work that its formula gives.
    ///
    /// It keeps the operations that no call of its sort inside it got. A copy has handed its work on if the copies inside
    /// it went through half as many bytes.
    pub fn left_of(self, all: Work) -> Work {
        let (flops, bytes) = (all.flops.number().unwrap_or(0), all.bytes.number().unwrap_or(0));
        match all.kind {
            WorkKind::Product | WorkKind::OtherProduct if self.product_flops > 0 => {
                let Some(left @ 1..) = flops.checked_sub(self.product_flops) else { return Work::HANDED_ON };
                let its_bytes = (bytes as f64 * left as f64 / flops as f64) as u64;
                Work { flops: Amount::Exact(left), bytes: Amount::Estimated(its_bytes), ..all }
            }
            // As when a normalisation leaves its mean to `sum`. It still goes through all its tensors.
            WorkKind::Arithmetic | WorkKind::Transcendental if self.other_flops > 0 => {
                let Some(left @ 1..) = flops.checked_sub(self.other_flops) else { return Work::HANDED_ON };
                Work { flops: Amount::Exact(left), ..all }.estimated()
            }
            WorkKind::Movement | WorkKind::Indexing if self.moved_bytes > 0 && self.moved_bytes >= bytes / 2 => {
                Work::HANDED_ON
            }
            _ => all,
        }
    }
}
