//! What to do at each node of a graph. It is made once for a graph, so that the callback handles no text.

use crate::attention::Attention;
use crate::library::{Backend, Graph, RawTensor, Scheduler, text};
use crate::lineage::{Facts, Lineage};
use crate::node::{Ggml, Node};
use crate::operands::{Operand, Shown, is_cache, weight_name};
use hashbrown::HashMap;
use opmeter_core::executor::HOST_DEVICE;
use opmeter_core::{CallDetails, Profiler, Shapes, Site, SiteInfo, TensorList, TensorType};
use opmeter_sdk::Need;
use opmeter_work::Operands;
use opmeter_work::ggml::{FLASH_ATTENTION, FUSED_NORM, work};
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

/// The place of a flash attention's mask among its sources.
const MASK: usize = 3;

/// How the rows of a graph that only updates the cache begin. Its nodes would otherwise share rows with the model's.
const CACHE_UPDATE: &str = "cache-update.";

const ON_A_DEVICE: &str = "a GPU computes the nodes of a measured run one by one, without its own fusion or graph \
    capture, and each row holds a launch and a wait: such a run is slower than others, and its last digits may differ";

/// A graph that a scheduler has given out to its back ends.
#[derive(Clone, Copy)]
pub struct Scheduled {
    pub ggml: &'static Ggml,
    pub scheduler: Scheduler,
    pub graph: Graph,
    /// Whether its run has one token. Most nodes of such a graph have the same sizes in every run.
    pub is_of_one_token: bool,
}

pub struct Plan {
    /// One for each node, in the order in which ggml asks about them.
    pub steps: Vec<Step>,
    pub attentions: Vec<Attention>,
}

impl Plan {
    pub fn is_of(&self, profiler: &Profiler) -> bool {
        self.steps.iter().find_map(|step| step.alone.as_ref()).is_some_and(|call| profiler.owns(&call.site))
    }
}

pub struct Step {
    pub node: RawTensor,
    /// `None` for a node that computes nothing.
    pub alone: Option<Call>,
    /// For a node that ggml can compute along with the one before it.
    pub with_previous: Option<Box<Call>>,
}

pub struct Call {
    pub site: Site,
    pub details: Details,
    /// Only where a collector wants to see tensors.
    pub shown: Option<Box<ShownTensors>>,
}

/// Where a call's shapes and work come from.
pub enum Details {
    /// They never change, so its site has them.
    Fixed,
    /// They are these for as long as its graph is the same.
    ForGraph(Arc<CallDetails>),
    /// From this place in `Plan::attentions`, in each run.
    ByMask(usize),
}

pub struct ShownTensors {
    pub inputs: Vec<Shown>,
    pub output: Shown,
}

impl Scheduled {
    fn backend_of(self, node: Node<'_>) -> Backend {
        // SAFETY: a node of the graph was given, so the scheduler is alive.
        unsafe { (self.ggml.functions.backend_sched_get_tensor_backend)(self.scheduler, node.raw) }
    }

    /// A hash of all that a plan is made from. Many builds make the same graph again for each token.
    ///
    /// # Safety
    /// The scheduler is computing the graph.
    pub unsafe fn fingerprint(self, hashing: &impl BuildHasher) -> u64 {
        let mut hasher = hashing.build_hasher();
        self.is_of_one_token.hash(&mut hasher);
        // SAFETY: the caller's promise.
        for node in unsafe { self.ggml.nodes_of(self.graph) } {
            (node.name(), node.op(), node.is_computed(), self.backend_of(node)).hash(&mut hasher);
            for tensor in node.sources().chain([node]) {
                (tensor.raw, tensor.type_number(), tensor.sizes()).hash(&mut hasher);
            }
        }
        hasher.finish()
    }

    /// # Safety
    /// The scheduler is computing the graph.
    pub unsafe fn plan(self, profiler: &Profiler) -> Plan {
        // SAFETY: the caller's promise.
        let nodes = Vec::from_iter(unsafe { self.ggml.nodes_of(self.graph) });
        let prefix = if only_updates_cache(&nodes) { CACHE_UPDATE } else { "" };
        let mut planner =
            Planner { scheduled: self, profiler, prefix, namesakes: HashMap::new(), attentions: Vec::new() };
        let mut lineage = Lineage::default();
        let mut steps = Vec::with_capacity(nodes.len());
        for (place, &node) in nodes.iter().enumerate() {
            let mut step = Step { node: node.raw, alone: None, with_previous: None };
            if node.is_computed() {
                let scaling = nodes.get(place + 1).copied().filter(|&next| scales(next, node));
                let facts = lineage.add(node, scaling, place);
                step.alone = Some(planner.call(node, None, &facts));
                if let Some(norm) = place.checked_sub(1).map(|before| nodes[before]).filter(|&it| self.fuses(it, node))
                {
                    step.with_previous = Some(Box::new(planner.call(node, Some(norm), &facts)));
                }
            }
            steps.push(step);
        }
        Plan { steps, attentions: planner.attentions }
    }

    fn fuses(self, norm: Node<'_>, next: Node<'_>) -> bool {
        norm.op() == "RMS_NORM"
            && norm.is_computed()
            && scales(next, norm)
            && self.backend_of(norm) == self.backend_of(next)
    }
}

/// Whether a graph works on the cache with none of the model's weights, as that of a context shift does. A rotary
/// embedding's frequencies are a weight that it may use.
fn only_updates_cache(nodes: &[Node<'_>]) -> bool {
    let has_weight = |node: &Node<'_>| node.op() != "ROPE" && node.sources().any(|it| weight_name(it).is_some());
    !nodes.iter().any(has_weight) && nodes.iter().any(|node| node.sources().any(is_cache))
}

/// Whether `next` multiplies the result of a normalisation by something.
fn scales(next: Node<'_>, norm: Node<'_>) -> bool {
    next.op() == "MUL" && norm.op().ends_with("NORM") && next.sources().any(|source| source.raw == norm.raw)
}

struct Planner<'a> {
    scheduled: Scheduled,
    profiler: &'a Profiler,
    /// What the name of each row begins with.
    prefix: &'static str,
    /// How many nodes so far have each name and operator.
    namesakes: HashMap<(String, String), usize>,
    attentions: Vec<Attention>,
}

impl Planner<'_> {
    fn unique_name(&mut self, name: String, op: &str) -> String {
        let namesakes = self.namesakes.entry((name.clone(), op.into())).or_default();
        *namesakes += 1;
        if *namesakes == 1 { name } else { format!("{name} #{namesakes}") }
    }

    /// `None` for the host.
    fn device_of(&self, node: Node<'_>) -> Option<String> {
        let (ggml, backend) = (self.scheduled.ggml, self.scheduled.backend_of(node));
        // SAFETY: the scheduler is alive, and so is any back end that it names.
        unsafe {
            let is_on_host = backend.0.is_null() || ggml.is_on_host(backend);
            (!is_on_host).then(|| text((ggml.functions.backend_name)(backend)).to_lowercase())
        }
    }

    /// `fused` is the node before, if the two are computed as one.
    fn call(&mut self, node: Node<'_>, fused: Option<Node<'_>>, facts: &Facts) -> Call {
        let op = if fused.is_some() { FUSED_NORM } else { node.op() };
        let (inputs, output) = (Operand::inputs_of(node, fused), Operand::output_of(node));
        let device = self.device_of(node);
        let is_on_host = device.is_none();
        if !is_on_host {
            self.profiler.note(ON_A_DEVICE);
        }

        let name = self.unique_name(format!("{}{}", self.prefix, facts.layer.name_for(node.name(), node.op())), op);
        let mut info = SiteInfo::new(&name, op, device.as_deref().unwrap_or(HOST_DEVICE));
        info.layer = facts.layer.path();
        let weight = inputs.iter().find_map(|input| weight_name(input.node));
        info.attributes.extend(weight.map(|name| ("weight".into(), name.into())));

        let reads_mask = op == FLASH_ATTENTION && is_on_host && self.profiler.counts_work();
        let mask = node.source(MASK).filter(|_| reads_mask);
        let has_fixed_sizes = self.scheduled.is_of_one_token && !facts.may_grow && mask.is_none();
        let (site, details) = self.site_and_details(&info, &inputs, output, has_fixed_sizes, mask);
        let shown = (self.profiler.may_need(Need::Shapes) || self.profiler.may_need(Need::Values)).then(|| {
            let inputs = inputs.iter().map(|input| input.to_show(is_on_host)).collect();
            Box::new(ShownTensors { inputs, output: output.to_show(is_on_host) })
        });
        Call { site, details, shown }
    }

    fn site_and_details(
        &mut self,
        info: &SiteInfo,
        inputs: &[Operand<'_>],
        output: Operand<'_>,
        has_fixed_sizes: bool,
        mask: Option<Node<'_>>,
    ) -> (Site, Details) {
        let (types, output) = (Vec::from_iter(inputs.iter().map(|it| it.tensor_type())), output.tensor_type());
        let weight_names = Vec::from_iter(inputs.iter().map(|input| weight_name(input.node)));
        let details = details_of(&info.op, &types, &weight_names, &output);
        if has_fixed_sizes {
            let site = self.profiler.intern_with_shapes(info, Shapes::of(types.clone()));
            if site.set_details(&Arc::new(details.clone())) {
                return (site, Details::Fixed);
            }
        }
        let site = self.profiler.intern_with_shapes(info, with_open_sizes(&types, &weight_names));
        let details = Arc::new(CallDetails { inputs: Some(TensorList::new(&types, None)), ..details });
        match mask {
            Some(mask) => (site, Details::ByMask(self.attention_like(mask.raw, types, output, &details))),
            None => (site, Details::ForGraph(details)),
        }
    }

    fn attention_like(
        &mut self,
        mask: RawTensor,
        inputs: Vec<TensorType>,
        output: TensorType,
        details: &Arc<CallDetails>,
    ) -> usize {
        self.attentions.iter().position(|known| known.mask == mask && known.inputs == inputs).unwrap_or_else(|| {
            self.attentions.push(Attention { mask, inputs, output, by_shapes: Arc::clone(details), current: None });
            self.attentions.len() - 1
        })
    }
}

fn details_of(op: &str, inputs: &[TensorType], weight_names: &[Option<&str>], output: &TensorType) -> CallDetails {
    let weights = Vec::from_iter(inputs.iter().zip(weight_names).filter_map(|(it, name)| name.map(|_| it.clone())));
    let (weight_bytes, outputs) = (weights.iter().filter_map(|it| it.bytes).sum(), std::slice::from_ref(output));
    CallDetails {
        outputs: Some(TensorList::new(outputs, output.bytes)),
        weights: Some(TensorList::new(&weights, Some(weight_bytes))),
        work: work(op, &Operands { inputs, outputs, weight_bytes, packed_bytes: Some(0) }),
        ..CallDetails::default()
    }
}

/// As `q4_0[64, 64], float32[*, *]`, so that one row takes any number of tokens and any length of the cache.
fn with_open_sizes(types: &[TensorType], weight_names: &[Option<&str>]) -> Shapes {
    let mut texts = Vec::new();
    for (tensor, weight) in types.iter().zip(weight_names) {
        let size_text = |size: &i64| if weight.is_some() { size.to_string() } else { "*".into() };
        texts.push(format!("{}[{}]", tensor.element, Vec::from_iter(tensor.shape.iter().map(size_text)).join(", ")));
    }
    Shapes::Text(texts.join(", "))
}
