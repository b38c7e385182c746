//! Reading the tensors of a graph.

use crate::layout::{Layout, SOURCES};
use crate::library::{Backend, Copies, GgmlFunctions, Graph, RawTensor, Scheduler, text};
use std::ffi::{c_int, c_void};

/// These compute nothing: they only give another tensor's memory a new shape.
const VIEWS: [&str; 4] = ["VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"];
/// The operator of an input, a weight or a cache.
const LEAF: &str = "NONE";

/// A copy of ggml that has passed the start-up check.
pub struct Ggml {
    pub functions: GgmlFunctions,
    layout: Layout,
}

impl Ggml {
    /// The copy that has this function.
    pub fn with(function: *const c_void) -> Option<&'static Self> {
        static COPIES: Copies<Ggml> = Copies::new();
        COPIES.with("was not profiled", function, |library| {
            let functions = GgmlFunctions::find(library)?;
            Ok(Self { layout: Layout::find(&functions)?, functions })
        })
    }

    /// # Safety
    /// The tensor is of this copy. It, its sources and theirs stay as they are for `'a`.
    pub unsafe fn node<'a>(&'a self, raw: RawTensor) -> Node<'a> {
        Node { ggml: self, raw }
    }

    /// # Safety
    /// As for `node`, for a graph and all its nodes.
    pub unsafe fn nodes_of(&self, graph: Graph) -> impl Iterator<Item = Node<'_>> {
        // SAFETY: the caller's promise.
        unsafe {
            (0..(self.functions.graph_n_nodes)(graph)).map(move |at| self.node((self.functions.graph_node)(graph, at)))
        }
    }

    /// # Safety
    /// The scheduler is of this copy, and is alive while the back ends are used.
    pub unsafe fn backends_of(&self, scheduler: Scheduler) -> impl Iterator<Item = Backend> {
        let GgmlFunctions { backend_sched_get_n_backends: count, backend_sched_get_backend: get, .. } = self.functions;
        // SAFETY: the caller's promise.
        unsafe { (0..count(scheduler)).map(move |place| get(scheduler, place)) }
    }

    /// Whether a back end works in the host's memory, as the CPU's and BLAS do.
    ///
    /// # Safety
    /// The back end is of this copy, and is alive.
    pub unsafe fn is_on_host(&self, backend: Backend) -> bool {
        // SAFETY: the caller's promise.
        unsafe { (self.functions.backend_buft_is_host)((self.functions.backend_get_default_buffer_type)(backend)) }
    }
}

/// A tensor that can be read.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    ggml: &'a Ggml,
    pub raw: RawTensor,
}

impl<'a> Node<'a> {
    fn field<T>(self, offset: usize) -> T {
        // SAFETY: the tensor is alive, and start-up found a field of this type at this offset.
        unsafe { self.raw.0.byte_add(offset).cast::<T>().read() }
    }

    pub fn name(self) -> &'a str {
        // SAFETY: the tensor is alive, and holds its name.
        unsafe { text((self.ggml.functions.get_name)(self.raw)) }
    }

    /// Such as `MUL_MAT`, or for an activation, `SILU`.
    pub fn op(self) -> &'a str {
        // SAFETY: the tensor is alive, and the names of operators are constants.
        unsafe { text((self.ggml.functions.op_desc)(self.raw)) }
    }

    pub fn type_number(self) -> c_int {
        self.field(self.ggml.layout.element_type)
    }

    /// Such as `f16` or `q4_K`.
    pub fn type_name(self) -> &'a str {
        // SAFETY: the number is that of a tensor's type, and the names of types are constants.
        unsafe { text((self.ggml.functions.type_name)(self.type_number())) }
    }

    /// Innermost first.
    pub fn sizes(self) -> [i64; 4] {
        self.field(self.ggml.layout.sizes)
    }

    /// What so many elements of its type take, with the scales of their blocks.
    pub fn bytes_for(self, elements: i64) -> u64 {
        let GgmlFunctions { blck_size, type_size, .. } = self.ggml.functions;
        // SAFETY: the number is that of a tensor's type.
        let (in_a_block, block_bytes) = unsafe { (blck_size(self.type_number()), type_size(self.type_number())) };
        (elements / in_a_block.max(1)) as u64 * block_bytes as u64
    }

    pub fn source(self, place: usize) -> Option<Self> {
        let raw = self.field::<[RawTensor; SOURCES]>(self.ggml.layout.sources)[place];
        (!raw.0.is_null()).then_some(Self { raw, ..self })
    }

    pub fn sources(self) -> impl Iterator<Item = Self> {
        (0..SOURCES).filter_map(move |place| self.source(place))
    }

    pub fn is_leaf(self) -> bool {
        self.op() == LEAF
    }

    /// Whether a back end does anything for it. One that has no elements is skipped.
    pub fn is_computed(self) -> bool {
        let is_chosen = self.ggml.layout.is_computed.is_none_or(|flag| self.field::<u8>(flag.offset) & flag.bits != 0);
        is_chosen && !self.is_leaf() && !VIEWS.contains(&self.op()) && !self.sizes().contains(&0)
    }

    /// The tensor that it is a view of, or else itself.
    pub fn viewed(self) -> Self {
        let mut node = self;
        while let Some(source) = node.source(0).filter(|_| VIEWS.contains(&node.op())) {
            node = source;
        }
        node
    }

    /// Its elements, if they lie in order with no gaps.
    ///
    /// # Safety
    /// They are in the host's memory, and nothing writes to them for `'a`.
    pub unsafe fn contents(self) -> Option<&'a [u8]> {
        // SAFETY: the caller's promise. A contiguous tensor takes exactly the bytes of its elements.
        unsafe {
            let data = (self.ggml.functions.get_data)(self.raw);
            let is_readable = !data.is_null() && (self.ggml.functions.is_contiguous)(self.raw);
            is_readable
                .then(|| std::slice::from_raw_parts(data, self.bytes_for(self.sizes().iter().product()) as usize))
        }
    }
}
