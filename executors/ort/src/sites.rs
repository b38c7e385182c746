//! From the texts of a node's event to its site and its details: outputs, weights, layer and work.

use crate::api::Event;
use crate::origins::{Origin, Origins};
use crate::types::types_in;
use crate::weights::{Call, ModelNodes, Weights};
use hashbrown::HashMap;
use opmeter_core::executor::HOST_DEVICE;
use opmeter_core::work::Work;
use opmeter_core::{CallDetails, Profiler, Shapes, Site, SiteInfo, TensorList};
use opmeter_work::{Attributes, Operands, onnx_work};
use std::sync::Arc;

/// The providers that do a node's work on the host, before its event stops.
const HOST_PROVIDERS: [&str; 5] = ["CPU", "Xnnpack", "Dnnl", "ACL", "ArmNN"];

/// Tells the graphs of one model apart. ONNX Runtime does not say which graph a node is in, so this is made from
/// the places of the nodes around that graph.
#[derive(Clone, Copy, PartialEq)]
pub struct GraphId(u64);

impl GraphId {
    pub const MAIN: Self = Self(0);

    /// The graph inside the node that runs at this place in this graph.
    pub fn inside(self, place: usize) -> Self {
        Self(self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(place as u64 + 1))
    }
}

/// What is known about the calls of one node with one set of input shapes.
struct Known {
    site: Site,
    /// The text that `details` was made from. Only the latest is kept, since there may be no end to them.
    outputs: Vec<u8>,
    details: Option<Arc<CallDetails>>,
}

/// The sites of one session. ONNX Runtime names a node only in text, so each call hashes that, after its window.
#[derive(Default)]
pub struct NodeSites {
    pub nodes: ModelNodes,
    pub origins: Origins,
    /// A buffer for the key, so that a look-up allocates nothing.
    key: Vec<u8>,
    by_texts: HashMap<Vec<u8>, Known>,
    /// For each name, the graphs in which a node has had it, in the order in which they first did.
    graphs_by_name: HashMap<String, Vec<GraphId>>,
    /// The row for time spent waiting for a device: that of the latest new node which ran on one.
    pub wait: Option<Site>,
}

impl NodeSites {
    pub fn describe(
        &mut self,
        event: &Event<'_>,
        graph: GraphId,
        profiler: &Profiler,
    ) -> (Site, Option<Arc<CallDetails>>) {
        self.key.clear();
        for part in [&graph.0.to_ne_bytes(), event.name(), b"\0", event.argument(c"input_type_shape")] {
            self.key.extend_from_slice(part);
        }
        let outputs = event.argument(c"output_type_shape");
        // After a fork, the session can have another profiler.
        let is_current = |known: &&Known| known.outputs == outputs && profiler.owns(&known.site);
        if let Some(known) = self.by_texts.get(&self.key).filter(is_current) {
            return (known.site.clone(), known.details.clone());
        }

        let (site, details) = self.describe_anew(event, graph, profiler);
        // There is no end to the texts that lead to an overflow row or to a wait, so those are not remembered.
        if !site.is_overflow() && details.is_some() {
            let known = Known { site: site.clone(), outputs: outputs.into(), details: details.clone() };
            self.by_texts.insert(self.key.clone(), known);
        }
        (site, details)
    }

    fn describe_anew(
        &mut self,
        event: &Event<'_>,
        graph: GraphId,
        profiler: &Profiler,
    ) -> (Site, Option<Arc<CallDetails>>) {
        let [op, provider, inputs, outputs] = [c"op_name", c"provider", c"input_type_shape", c"output_type_shape"]
            .map(|key| String::from_utf8_lossy(event.argument(key)));
        let mut device = HOST_DEVICE.to_string();
        if provider != "CPUExecutionProvider" {
            device = format!("{provider} (host side)");
        }
        let is_on_host = HOST_PROVIDERS.contains(&provider.trim_end_matches("ExecutionProvider"));
        if !is_on_host {
            let wait = self.wait.insert(wait_site(&provider, &device, profiler));
            // A copy to the host cannot begin before the device has done all the work that was queued.
            if op == "MemcpyToHost" {
                return (wait.clone(), None);
            }
        }

        let name = &*event.node_name();
        let (input_types, output_types) = (types_in(&inputs), types_in(&outputs));
        let call = Call {
            name,
            op: &op,
            inputs: input_types.as_deref().unwrap_or_default(),
            outputs: output_types.as_deref().unwrap_or_default(),
            constant_bytes: event.number(c"parameter_size").unwrap_or(0),
            is_in_main_graph: graph == GraphId::MAIN,
        };
        let row_name = self.row_name(name, graph);
        let (origin, weights) = (self.origins.of(&row_name, name, &op), self.nodes.weights_of(&call));
        // The time of a call on a device is only that of queueing it, so its work would give false rates.
        let work = if is_on_host { work_of(&call, weights.as_ref(), &origin, &self.nodes) } else { Work::default() };
        let weights = weights.map(|weights| weights.list()).unwrap_or_else(|| {
            profiler.note("the weights of some nodes are n/a: ONNX Runtime fused them, and shows them to no profiler");
            TensorList::UNKNOWN
        });
        // An event lists only tensors, so a node with none has made something else, such as a sequence.
        let outputs = match output_types.filter(|types| !types.is_empty()) {
            Some(types) => TensorList::new(&types, event.number(c"output_size")),
            None => TensorList::UNKNOWN,
        };

        let info = SiteInfo::new(&row_name, &op, &device);
        let shapes = input_types.map_or_else(|| Shapes::from_text(&inputs), Shapes::of);
        let site = profiler.intern_with_shapes(&info, shapes);
        if graph == GraphId::MAIN {
            self.origins.saw_call(&row_name, &site, |known| profiler.owns(known));
        }
        let (layer, node) = (origin.layer, origin.shown);
        let details = CallDetails { inputs: None, outputs: Some(outputs), weights: Some(weights), layer, node, work };
        (site, Some(Arc::new(details)))
    }

    /// Nodes in different graphs can share a name, as unnamed ones do. The later ones get `#2` and so on.
    fn row_name(&mut self, name: &str, graph: GraphId) -> String {
        if self.nodes.is_unique(name) {
            return name.into();
        }
        let graphs = self.graphs_by_name.entry_ref(name).or_default();
        let place = graphs.iter().position(|&known| known == graph).unwrap_or(graphs.len());
        if place == graphs.len() {
            graphs.push(graph);
        }
        if place == 0 { name.into() } else { format!("{name} #{}", place + 1) }
    }
}

fn work_of(call: &Call<'_>, weights: Option<&Weights>, origin: &Origin, nodes: &ModelNodes) -> Work {
    // A fused node whose name leads to no weights has those of the node that it was made from.
    let of_origin = weights.is_none().then(|| nodes.weights_of(&Call { name: &origin.name, ..*call })).flatten();
    let weights = weights.or(of_origin.as_ref());
    let operands = Operands {
        inputs: call.inputs,
        outputs: call.outputs,
        weight_bytes: weights.and_then(|weights| weights.bytes).unwrap_or(call.constant_bytes),
        packed_bytes: weights.and_then(Weights::packed_bytes),
    };
    let work = onnx_work(call.op, &operands, weights.map_or(&[], |weights| &weights.packed), &origin.attributes);
    let rests_on_origin = of_origin.is_some() || origin.attributes != Attributes::default();
    if origin.is_guessed && rests_on_origin {
        return work.estimated();
    }
    work
}

fn wait_site(provider: &str, device: &str, profiler: &Profiler) -> Site {
    let name = format!("(waiting for {provider})");
    profiler.note(format!(
        "the row `{name}` is time in which the host waited for that device's queued work and copied its results back; a run whose outputs are bound to the device can end before that work does, and no figure then holds the rest"
    ));
    profiler.intern(&SiteInfo::new(&name, "(waiting for a device)", device))
}
