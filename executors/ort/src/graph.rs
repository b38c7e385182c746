//! Reading the graphs that ONNX Runtime shows a provider while it sets a session up.

use crate::api::Api;
use crate::types::numbered_type;
use opmeter_core::TensorType;
use opmeter_onnx::{AttributeValue, MOST_ATTRIBUTE_BYTES};
use opmeter_sdk::host::text;
use opmeter_work::Attributes;
use ort_sys::{OrtGraph, OrtNode, OrtOpAttr, OrtOpAttrType, OrtStatusPtr as Status, OrtValueInfo};
use std::ffi::c_char;
use std::path::PathBuf;
use std::ptr::{null, null_mut};

/// A graph after the optimisations that suit every provider, and before those for one provider.
pub struct Graph {
    /// That of its file, or for a model that was loaded from memory, its own.
    pub name: String,
    /// That of its model's file, if it has one.
    pub path: PathBuf,
    /// Each after those whose outputs it takes.
    pub nodes: Vec<Node>,
    /// The types of the constants that its nodes take from a graph around it.
    pub outer_constants: Vec<TensorType>,
}

pub struct Node {
    /// As its events will have it.
    pub name: String,
    pub op: String,
    /// Without the optional ones that are left out.
    pub inputs: Vec<Input>,
    /// The values that it takes, also those that only the graphs inside it use.
    pub input_names: Vec<String>,
    pub outputs: Vec<String>,
    /// Whether its graph returns one of its outputs.
    pub is_result: bool,
    /// Those that its work depends on.
    pub attributes: Attributes,
    /// The name and value of each attribute, for collectors.
    pub attribute_texts: Vec<(String, String)>,
}

pub enum Input {
    Computed,
    Constant(TensorType),
    /// Made from a quantised constant of this type by a `DequantizeLinear`, which may yet be fused into the node.
    Dequantised(TensorType),
}

impl Node {
    pub fn constants(&self) -> impl Iterator<Item = &TensorType> {
        self.inputs.iter().filter_map(|input| if let Input::Constant(constant) = input { Some(constant) } else { None })
    }
}

/// # Safety
/// `graph` is ONNX Runtime's, and live.
pub unsafe fn read(api: &Api, graph: *const OrtGraph) -> Graph {
    let (reader, table) = (Reader { api }, api.main);
    // SAFETY: the graph is live, and all that it leads to lasts as long.
    unsafe {
        let path = PathBuf::from(reader.text(|path| (table.Graph_GetModelPath)(graph, path)));
        let name = match path.file_name() {
            Some(file) => file.to_string_lossy().into_owned(),
            None => reader.text(|name| (table.Graph_GetName)(graph, name)),
        };
        let nodes = reader.list(
            |count| (table.Graph_GetNumNodes)(graph, count),
            |nodes, count| (table.Graph_GetNodes)(graph, nodes, count),
        );
        let mut outer_constants = Vec::new();
        for input in nodes.iter().flat_map(|&node| reader.inputs_of(node)) {
            if reader.value(false, |is_outer| (table.ValueInfo_IsFromOuterScope)(input, is_outer)) {
                outer_constants.extend(reader.constant(input));
            }
        }
        Graph { name, path, nodes: nodes.into_iter().map(|node| reader.node(node)).collect(), outer_constants }
    }
}

/// The attributes that the work of this operator depends on.
fn for_work(all: &[(String, AttributeValue)], op: &str) -> Attributes {
    let mut attributes = Attributes::default();
    for (name, value) in all {
        match (op, name.as_str(), value) {
            ("Einsum", "equation", _) => attributes.equation = value.text().unwrap_or_default(),
            ("Resize" | "Upsample", "mode", _) => attributes.mode = value.text().unwrap_or_default(),
            (_, "kernel_shape", AttributeValue::Ints(sizes)) if op.ends_with("Pool") => {
                attributes.kernel_shape.clone_from(sizes);
            }
            _ => (),
        }
    }
    attributes
}

/// What cannot be read is taken as empty, since no session should fail for the sake of its description.
struct Reader<'a> {
    api: &'a Api,
}

impl Reader<'_> {
    fn value<T: Copy>(&self, empty: T, get: impl FnOnce(*mut T) -> Status) -> T {
        let mut value = empty;
        if self.api.succeeded(get(&mut value)) { value } else { empty }
    }

    /// # Safety
    /// `get` gives C text or null.
    unsafe fn text(&self, get: impl FnOnce(*mut *const c_char) -> Status) -> String {
        // SAFETY: the caller promises C text or null.
        unsafe { text(self.value(null(), get)) }.into_owned()
    }

    /// The items that are not null.
    fn list<T>(
        &self,
        count: impl FnOnce(*mut usize) -> Status,
        fill: impl FnOnce(*mut *const T, usize) -> Status,
    ) -> Vec<*const T> {
        let mut items = vec![null(); self.value(0, count)];
        self.api.succeeded(fill(items.as_mut_ptr(), items.len()));
        items.retain(|item| !item.is_null());
        items
    }

    /// # Safety
    /// `node` is live.
    unsafe fn node(&self, node: *const OrtNode) -> Node {
        let table = self.api.main;
        // SAFETY: the node is live, and so are its inputs.
        unsafe {
            let (op, inputs) = (self.op_of(node), self.inputs_of(node));
            let mut name = self.text(|name| (table.Node_GetName)(node, name));
            if name.is_empty() {
                name = format!("{op}_{}", self.value(0, |id| (table.Node_GetId)(node, id)));
            }
            let input_from = |value| match (self.constant(value), self.dequantised_constant(value)) {
                (Some(constant), _) => Input::Constant(constant),
                (None, Some(quantised)) => Input::Dequantised(quantised),
                (None, None) => Input::Computed,
            };
            let implicit_inputs = self.list(
                |count| (table.Node_GetNumImplicitInputs)(node, count),
                |inputs, count| (table.Node_GetImplicitInputs)(node, inputs, count),
            );
            let outputs = self.list(
                |count| (table.Node_GetNumOutputs)(node, count),
                |outputs, count| (table.Node_GetOutputs)(node, outputs, count),
            );
            let name_of = |&value| self.text(|name| (table.GetValueInfoName)(value, name));
            let is_returned = |&value| self.value(false, |answer| (table.ValueInfo_IsGraphOutput)(value, answer));
            let attributes = self.attributes_of(node);
            let as_text = |(name, value): &(String, AttributeValue)| Some((name.clone(), value.text()?));
            Node {
                name,
                attributes: for_work(&attributes, &op),
                attribute_texts: attributes.iter().filter_map(as_text).collect(),
                op,
                input_names: inputs.iter().chain(&implicit_inputs).map(name_of).collect(),
                inputs: inputs.iter().copied().map(input_from).collect(),
                outputs: outputs.iter().map(name_of).collect(),
                is_result: outputs.iter().any(is_returned),
            }
        }
    }

    /// Each attribute of a kind that can be shown, with its name. ONNX Runtime has added those that have a default.
    ///
    /// # Safety
    /// `node` is live.
    unsafe fn attributes_of(&self, node: *const OrtNode) -> Vec<(String, AttributeValue)> {
        let (table, mut found) = (self.api.main, Vec::new());
        // SAFETY: the node is live, its attributes last as long, and `list` gives room for the count.
        unsafe {
            let attributes = self.list(
                |count| (table.Node_GetNumAttributes)(node, count),
                |attributes, count| (table.Node_GetAttributes)(node, attributes, count),
            );
            for attribute in attributes {
                let name = self.text(|name| (table.OpAttr_GetName)(attribute, name));
                found.extend(self.attribute_value(attribute).map(|value| (name, value)));
            }
        }
        found
    }

    /// `None` for a value of another kind, or a long one.
    ///
    /// # Safety
    /// `attribute` is live.
    unsafe fn attribute_value(&self, attribute: *const OrtOpAttr) -> Option<AttributeValue> {
        use OrtOpAttrType::*;
        let (table, mut room, mut length) = (self.api.main, [0i64; MOST_ATTRIBUTE_BYTES / 8], 0);
        // As an integer, since a later version may give a number that the Rust enum lacks.
        // SAFETY: the attribute is live, and the enum has the size of the integer.
        let number = self.value(0u32, |kind| unsafe { (table.OpAttr_GetType)(attribute, kind.cast()) });
        let kinds = [ORT_OP_ATTR_INT, ORT_OP_ATTR_INTS, ORT_OP_ATTR_FLOAT, ORT_OP_ATTR_FLOATS, ORT_OP_ATTR_STRING];
        let kind = kinds.into_iter().find(|&kind| kind as u32 == number)?;
        // SAFETY: the attribute is live, and the room has the length that is given.
        let status =
            unsafe { (table.ReadOpAttr)(attribute, kind, room.as_mut_ptr().cast(), 8 * room.len(), &mut length) };
        if !self.api.succeeded(status) {
            return None;
        }
        let bytes = Vec::from_iter(room.iter().flat_map(|word| word.to_ne_bytes()).take(length));
        let mut ints = bytes.as_chunks().0.iter().copied().map(i64::from_ne_bytes);
        let mut floats = bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes);
        Some(match kind {
            ORT_OP_ATTR_INT => AttributeValue::Int(ints.next()?),
            ORT_OP_ATTR_INTS => AttributeValue::Ints(ints.collect()),
            ORT_OP_ATTR_FLOAT => AttributeValue::Float(floats.next()?),
            ORT_OP_ATTR_FLOATS => AttributeValue::Floats(floats.collect()),
            _ => AttributeValue::Text(bytes),
        })
    }

    /// # Safety
    /// `node` is live.
    unsafe fn op_of(&self, node: *const OrtNode) -> String {
        // SAFETY: the node is live, and its operator is C text.
        unsafe { self.text(|op| (self.api.main.Node_GetOperatorType)(node, op)) }
    }

    /// # Safety
    /// `node` is live.
    unsafe fn inputs_of(&self, node: *const OrtNode) -> Vec<*const OrtValueInfo> {
        let table = self.api.main;
        // SAFETY: the node is live, and `list` gives room for the count.
        unsafe {
            self.list(
                |count| (table.Node_GetNumInputs)(node, count),
                |inputs, count| (table.Node_GetInputs)(node, inputs, count),
            )
        }
    }

    /// # Safety
    /// `value` is live.
    unsafe fn dequantised_constant(&self, value: *const OrtValueInfo) -> Option<TensorType> {
        // SAFETY: the value is live, and so is the node that produces it.
        unsafe {
            let producer =
                self.value(null(), |node| (self.api.main.ValueInfo_GetValueProducer)(value, node, null_mut()));
            if producer.is_null() || self.op_of(producer) != "DequantizeLinear" {
                return None;
            }
            self.constant(*self.inputs_of(producer).first()?)
        }
    }

    /// The type of a value that is a constant tensor.
    ///
    /// # Safety
    /// `value` is live.
    unsafe fn constant(&self, value: *const OrtValueInfo) -> Option<TensorType> {
        let table = self.api.main;
        // SAFETY: the value is live, and its type lasts as long. Each pointer is checked before it is used.
        unsafe {
            if !self.value(false, |is_constant| (table.ValueInfo_IsConstantInitializer)(value, is_constant)) {
                return None;
            }
            let any_type = self.value(null(), |info| (table.GetValueInfoTypeInfo)(value, info)).as_ref()?;
            let tensor = self.value(null(), |info| (table.CastTypeInfoToTensorInfo)(any_type, info)).as_ref()?;
            // As an integer, since a later version may give a number that the Rust enum lacks.
            let element = self.value(0u32, |element| (table.GetTensorElementType)(tensor, element.cast()));
            let mut shape = vec![0; self.value(0, |rank| (table.GetDimensionsCount)(tensor, rank))];
            let is_read = self.api.succeeded((table.GetDimensions)(tensor, shape.as_mut_ptr(), shape.len()));
            is_read.then(|| numbered_type(element as usize, shape))
        }
    }
}
