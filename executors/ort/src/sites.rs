//! From the texts of a node's event to its site.

use crate::api::Event;
use hashbrown::HashMap;
use opmeter_core::executor::HOST_DEVICE;
use opmeter_core::{Profiler, Shapes, Site, SiteInfo, TensorType};
use std::collections::BTreeMap;

/// ONNX Runtime names a node only in text, so each call hashes that. It happens after the clock has stopped.
#[derive(Default)]
pub struct NodeSites {
    /// A buffer for the key, so that a look-up allocates nothing.
    key: Vec<u8>,
    by_texts: HashMap<Vec<u8>, Site>,
}

impl NodeSites {
    pub fn site_of(&mut self, event: &Event<'_>, profiler: &Profiler) -> Site {
        let texts = [
            event.name(),
            event.argument(c"op_name"),
            event.argument(c"provider"),
            event.argument(c"input_type_shape"),
        ];
        self.key.clear();
        for text in texts {
            self.key.extend_from_slice(text);
            self.key.push(0);
        }
        if let Some(site) = self.by_texts.get(&self.key) {
            return site.clone();
        }

        let [name, op, provider, inputs] = texts.map(String::from_utf8_lossy);
        let device =
            if provider == "CPUExecutionProvider" { HOST_DEVICE.into() } else { format!("{provider} (host side)") };
        let info = SiteInfo::new(name.strip_suffix("_kernel_time").unwrap_or(&name), &op, &device);
        let site = profiler.intern_with_shapes(&info, shapes_of(&inputs));
        // There is no end to the texts that lead to an overflow row, so those are not remembered.
        if !site.is_overflow() {
            self.by_texts.insert(self.key.clone(), site.clone());
        }
        site
    }
}

/// Reads a list of tensors as an event has it: `[{"float":[1,64]},{"int64":[]}]`.
fn shapes_of(inputs: &str) -> Shapes {
    let Ok(tensors) = serde_json::from_str::<Vec<BTreeMap<String, Vec<i64>>>>(inputs) else {
        return Shapes::from_text(inputs);
    };
    Shapes::of(tensors.into_iter().flatten().map(|(element, shape)| tensor_type(element, shape)).collect())
}

fn tensor_type(element: String, shape: Vec<i64>) -> TensorType {
    // These two are spelt as under the other executors.
    let element = match element.as_str() {
        "float" => "float32".into(),
        "double" => "float64".into(),
        _ => element,
    };
    let element_bytes = match element.as_str() {
        "bool" | "int8" | "uint8" => Some(1u64),
        "float16" | "bfloat16" | "int16" | "uint16" => Some(2),
        "float32" | "int32" | "uint32" => Some(4),
        "float64" | "int64" | "uint64" => Some(8),
        _ => None,
    };
    let bytes = element_bytes
        .and_then(|bytes| shape.iter().try_fold(bytes, |bytes, &size| bytes.checked_mul(size.try_into().ok()?)));
    TensorType { element, shape, bytes }
}
