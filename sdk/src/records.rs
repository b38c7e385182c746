//! The records that a host shows to hooks, with the text that they point to. Not a public interface.

use crate::abi::*;
use crate::ffi::c_text;
use std::ffi::{CString, c_char};
use std::ptr::null;

/// A call record with no site and no tensors, of no model and no phase.
pub fn blank_call(error: *mut OpmeterError) -> OpmeterCall1_1 {
    let size = size_of::<OpmeterCall1_1>() as u64;
    let base =
        OpmeterCall { size, site: null(), tensors: null(), error, tensor_count: 0, depth: 0, flags: 0, reserved: 0 };
    OpmeterCall1_1 { base, model: c"".as_ptr(), phase: c"".as_ptr(), node: null() }
}

/// A node record, with the text that it points to.
#[repr(C)]
pub struct OwnedNode {
    /// The record. It comes first, so that a pointer to the whole is one to the record.
    pub raw: OpmeterNode,
    texts: Vec<CString>,
    _layer: Vec<*const c_char>,
    _attributes: Vec<OpmeterAttribute>,
}

// SAFETY: the record is never changed, and points only into its own memory.
unsafe impl Send for OwnedNode {}
// SAFETY: the record is never changed, so threads can share it.
unsafe impl Sync for OwnedNode {}

impl OwnedNode {
    /// Copies a layer's path, and each attribute's name and value. `None` if there is nothing to copy.
    pub fn new(layer: &[String], attributes: &[(String, String)]) -> Option<Self> {
        let mut attributes = Vec::from_iter(attributes);
        attributes.sort();
        let mut texts = Vec::from_iter(layer.iter().map(|name| c_text(name)));
        for (name, value) in attributes {
            texts.extend([c_text(name), c_text(value)]);
        }
        if texts.is_empty() {
            return None;
        }
        let (names, pairs) = texts.split_at(layer.len());
        let layer = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
        let attribute = |pair: &[CString]| OpmeterAttribute { name: pair[0].as_ptr(), value: pair[1].as_ptr() };
        let attributes = Vec::from_iter(pairs.chunks_exact(2).map(attribute));
        let raw = OpmeterNode {
            size: size_of::<OpmeterNode>() as u64,
            layer: layer.as_ptr(),
            attributes: attributes.as_ptr(),
            layer_count: layer.len() as u32,
            attribute_count: attributes.len() as u32,
        };
        Some(Self { raw, texts, _layer: layer, _attributes: attributes })
    }
}

impl PartialEq for OwnedNode {
    fn eq(&self, other: &Self) -> bool {
        self.raw.layer_count == other.raw.layer_count && self.texts == other.texts
    }
}

/// A site record, with the text that it points to.
#[repr(C)]
pub struct OwnedSite {
    /// The record. It comes first, so that a pointer to the whole is one to the record.
    pub raw: OpmeterSite,
    /// That of each of its calls, unless the executor gives one with the call.
    pub node: Option<Box<OwnedNode>>,
    _texts: [CString; 4],
}

// SAFETY: the record is never changed, and points only into its own text.
unsafe impl Send for OwnedSite {}
// SAFETY: the record is never changed, so threads can share it.
unsafe impl Sync for OwnedSite {}

/// The texts of a site record.
#[derive(Clone, Copy, Default)]
#[allow(missing_docs, reason = "the fields are those of `OpmeterSite`")]
pub struct SiteTexts<'a> {
    pub name: &'a str,
    pub op: &'a str,
    pub device: &'a str,
    pub shapes: &'a str,
}

impl OwnedSite {
    /// Copies the texts into a record.
    pub fn new(id: usize, site: SiteTexts<'_>) -> Self {
        let texts = [site.name, site.op, site.device, site.shapes].map(c_text);
        let [name, op, device, shapes] = texts.each_ref().map(|text| text.as_ptr());
        let raw = OpmeterSite { size: size_of::<OpmeterSite>() as u64, name, op, device, shapes, id: id as u64 };
        Self { raw, node: None, _texts: texts }
    }
}
