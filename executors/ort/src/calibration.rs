//! A model that does next to nothing, to measure what ONNX Runtime's own profiler adds to each node.
//!
//! The messages are the few fields of `onnx.proto` that it needs, under their numbers there.

use prost::Message;

#[derive(Message)]
struct Model {
    #[prost(int64, tag = "1")]
    ir_version: i64,
    #[prost(message, required, tag = "7")]
    graph: Graph,
    #[prost(message, required, tag = "8")]
    opset_import: OperatorSet,
}

#[derive(Message)]
struct OperatorSet {
    #[prost(int64, tag = "2")]
    version: i64,
}

#[derive(Message)]
struct Graph {
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<Node>,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, required, tag = "11")]
    input: ValueInfo,
    #[prost(message, required, tag = "12")]
    output: ValueInfo,
}

#[derive(Message)]
struct Node {
    #[prost(string, tag = "1")]
    input: String,
    #[prost(string, tag = "2")]
    output: String,
    #[prost(string, tag = "4")]
    op_type: String,
}

#[derive(Message)]
struct ValueInfo {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, required, tag = "2")]
    value_type: Type,
}

#[derive(Message)]
struct Type {
    #[prost(message, required, tag = "1")]
    tensor: TensorType,
}

#[derive(Message)]
struct TensorType {
    #[prost(int32, tag = "1")]
    element: i32,
    /// A shape with no dimension, which is a scalar's.
    #[prost(message, required, tag = "2")]
    shape: (),
}

/// An ONNX file: this many Identity nodes in a row, from the float scalar `v0`.
pub fn calibration_model(nodes: usize) -> Vec<u8> {
    const FLOAT: i32 = 1;
    let value = |place: usize| format!("v{place}");
    let scalar =
        |name: String| ValueInfo { name, value_type: Type { tensor: TensorType { element: FLOAT, shape: () } } };
    let node = |place: usize| Node { input: value(place), output: value(place + 1), op_type: "Identity".into() };
    let graph = Graph {
        nodes: (0..nodes).map(node).collect(),
        name: "chain".into(),
        input: scalar(value(0)),
        output: scalar(value(nodes)),
    };
    Model { ir_version: 8, graph, opset_import: OperatorSet { version: 17 } }.encode_to_vec()
}
