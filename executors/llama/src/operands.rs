//! The tensors that a node reads and writes: as rows and formulas take them, and as collectors see them.

use crate::library::RawTensor;
use crate::node::{Ggml, Node};
use opmeter_core::TensorType;
use opmeter_sdk::{DType, Role, Tensor};
use smallvec::SmallVec;

const BYTE: DType = DType::new(1, 8);

/// The types that are not block-quantised, by ggml's names.
const PLAIN_TYPES: [(&str, DType); 8] = [
    ("f32", DType::F32),
    ("f16", DType::new(2, 16)),
    ("f64", DType::new(2, 64)),
    ("bf16", DType::new(4, 16)),
    ("i8", DType::new(0, 8)),
    ("i16", DType::new(0, 16)),
    ("i32", DType::new(0, 32)),
    ("i64", DType::new(0, 64)),
];

fn plain_type(node: Node<'_>) -> Option<DType> {
    let name = node.type_name();
    PLAIN_TYPES.iter().find(|(known, _)| *known == name).map(|&(_, dtype)| dtype)
}

/// The name of the weight that a tensor is, or is a view of. A back end's copy of one is called `CUDA0#NAME#0`.
pub fn weight_name(node: Node<'_>) -> Option<&str> {
    let whole = node.viewed();
    let name = whole.name().split('#').nth(1).unwrap_or(whole.name());
    let is_weight = name.contains(".weight") || name.contains(".bias") || name.contains("blk.");
    (is_weight && whole.is_leaf()).then_some(name)
}

/// Whether a tensor is a part of the KV cache, or of a recurrent model's state.
pub fn is_cache(node: Node<'_>) -> bool {
    node.viewed().name().contains("cache_")
}

/// Whether a tensor is one back end's copy of what another has.
pub fn is_copy(node: Node<'_>) -> bool {
    node.viewed().name().contains('#')
}

/// One tensor of a call.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub node: Node<'a>,
    /// Innermost first. They are not the node's where only a part of it is written.
    sizes: [i64; 4],
}

pub type OperandList<'a> = SmallVec<[Operand<'a>; 4]>;

impl<'a> Operand<'a> {
    fn whole(node: Node<'a>) -> Self {
        Self { node, sizes: node.sizes() }
    }

    /// The sources of a node, but for one that it only writes to. With `fused`, which is computed along with it, they are
    /// those of both.
    pub fn inputs_of(node: Node<'a>, fused: Option<Node<'a>>) -> OperandList<'a> {
        let read = match node.op() {
            "CPY" => 1,
            "SET_ROWS" => 2,
            _ => usize::MAX,
        };
        let own = node.sources().take(read).filter(|source| fused.is_none_or(|fused| fused.raw != source.raw));
        fused.into_iter().flat_map(Node::sources).chain(own).map(Self::whole).collect()
    }

    /// `SET_ROWS` stands for a whole cache, of which it writes a few rows.
    pub fn output_of(node: Node<'a>) -> Self {
        match node.source(0) {
            Some(rows) if node.op() == "SET_ROWS" => Self { node, sizes: rows.sizes() },
            _ => Self::whole(node),
        }
    }

    /// In row-major order, without leading ones. It keeps two sizes, so that one token has the rank that several have.
    fn shape(self) -> Vec<i64> {
        let rank = self.sizes.iter().rposition(|&size| size != 1).map_or(0, |last| last + 1);
        self.sizes[..rank.max(2)].iter().rev().copied().collect()
    }

    pub fn tensor_type(self) -> TensorType {
        TensorType {
            element: plain_type(self.node).map_or(self.node.type_name().into(), |dtype| dtype.to_string()),
            shape: self.shape(),
            bytes: Some(self.node.bytes_for(self.sizes.iter().product())),
        }
    }

    /// A quantised tensor is shown as rows of bytes, since the plugin ABI has no such type.
    pub fn to_show(self, is_on_host: bool) -> Shown {
        let (mut shape, dtype) = (self.shape(), plain_type(self.node));
        if let (Some(row), None) = (shape.last_mut(), dtype) {
            *row = self.node.bytes_for(*row) as i64;
        }
        // A back end may keep a matrix of weights in an order of its own.
        let may_be_repacked = weight_name(self.node).is_some() && dtype != Some(DType::F32);
        let has_contents = is_on_host && dtype.is_some() && !may_be_repacked && self.sizes == self.node.sizes();
        Shown { raw: self.node.raw, dtype: dtype.unwrap_or(BYTE), shape, has_contents }
    }
}

/// What collectors are shown of an operand.
pub struct Shown {
    raw: RawTensor,
    dtype: DType,
    shape: Vec<i64>,
    has_contents: bool,
}

impl Shown {
    /// # Safety
    /// Its graph is being computed by this copy of ggml, which is waiting in the callback while the tensor is used.
    pub unsafe fn tensor<'a>(&'a self, ggml: &'a Ggml, role: Role, with_contents: bool) -> Tensor<'a> {
        let tensor = Tensor::new(role, self.dtype, &self.shape);
        if !with_contents || !self.has_contents {
            return tensor;
        }
        // SAFETY: the caller's promise. Only a tensor on the host has contents.
        let contents = unsafe { ggml.node(self.raw).contents() };
        contents.map_or(tensor, |contents| tensor.with_data(contents))
    }
}
