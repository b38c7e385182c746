//! Saving one run's tensors as .npy files, with an index.

use npyz::WriterBuilder;
use opmeter_sdk::{Call, Context, Result, Tensor, bail};
use serde_json::{Value, json};
use std::fs::File;
use std::path::{Path, PathBuf};

const INDEX: &str = "index.json";

pub struct Dump {
    folder: PathBuf,
    calls: usize,
    index: Vec<Value>,
}

impl Dump {
    pub fn new(folder: &Path) -> Result<Self> {
        let cannot = || format!("cannot save tensors in {}", folder.display());
        std::fs::create_dir_all(folder).with_context(cannot)?;
        if folder.read_dir().with_context(cannot)?.next().is_some() {
            bail!("{}: it is not empty; name a new folder", cannot());
        }
        Ok(Self { folder: folder.into(), calls: 0, index: Vec::new() })
    }

    pub fn next_number(&mut self) -> usize {
        self.calls += 1;
        self.calls
    }

    /// Saves tensors, and returns their entries for the index. One that cannot be read has no file.
    pub fn save(&self, call: &Call, number: usize, role: &str, tensors: &[Tensor<'_>]) -> Result<Vec<Value>> {
        // Only these characters, so that no name can lead out of the folder.
        let safe = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
        let name: String = call.site().map(|site| site.name()).unwrap_or_default().chars().map(safe).take(80).collect();
        let save = |(at, tensor): (usize, &Tensor<'_>)| {
            let file = format!("{number:05}-{name}.{role}{at}.npy");
            let path = self.folder.join(&file);
            let is_saved = write_npy(&path, tensor).inspect_err(|_| _ = std::fs::remove_file(&path));
            let file = is_saved.with_context(|| format!("cannot write {}", path.display()))?.then_some(file);
            Ok(json!({"file": file, "dtype": tensor.dtype().to_string(), "shape": tensor.shape()}))
        };
        tensors.iter().enumerate().map(save).collect()
    }

    pub fn add_to_index(&mut self, call: &Call, number: usize, inputs: Vec<Value>, outputs: Vec<Value>) {
        if let Some(site) = call.site().filter(|_| inputs.len() + outputs.len() > 0) {
            self.index.push(
                json!({"call": number, "name": site.name(), "op": site.op(), "inputs": inputs, "outputs": outputs}),
            );
        }
    }

    pub fn write_index(&mut self) -> Result<()> {
        let text = serde_json::to_string_pretty(&std::mem::take(&mut self.index))?;
        std::fs::write(self.folder.join(INDEX), text).context("cannot write the index of the tensors")
    }
}

/// A run that failed still leaves an index of the calls before the failure.
impl Drop for Dump {
    fn drop(&mut self) {
        if !self.index.is_empty() {
            // There is no one left to tell of a failure.
            let _ = self.write_index();
        }
    }
}

/// A type that numpy lacks is saved as unsigned integers of its width.
fn write_npy(path: &Path, tensor: &Tensor<'_>) -> std::io::Result<bool> {
    let (Some(data), dtype) = (tensor.data(), tensor.dtype()) else { return Ok(false) };
    let lanes = Some(u64::from(dtype.lanes)).filter(|&lanes| lanes > 1);
    let shape: Vec<_> = tensor.shape().iter().map(|&size| size as u64).chain(lanes).collect();
    macro_rules! write_as {
        ($element:ty) => {
            write_as!($element, <$element>::from_ne_bytes)
        };
        ($element:ty, $convert:expr) => {{
            let file = std::io::BufWriter::new(File::create_new(path)?);
            let mut writer =
                npyz::WriteOptions::<$element>::new().default_dtype().shape(&shape).writer(file).begin_nd()?;
            writer.extend(data.as_chunks().0.iter().copied().map($convert))?;
            writer.finish()?;
        }};
    }
    match (dtype.code, dtype.bits) {
        (0, 8) => write_as!(i8),
        (0, 16) => write_as!(i16),
        (0, 32) => write_as!(i32),
        (0, 64) => write_as!(i64),
        (2, 16) => write_as!(npyz::half::f16),
        (2, 32) => write_as!(f32),
        (2, 64) => write_as!(f64),
        (6, 8) => write_as!(bool, |[byte]: [u8; 1]| byte != 0),
        (_, 8) => write_as!(u8),
        (_, 16) => write_as!(u16),
        (_, 32) => write_as!(u32),
        (_, 64) => write_as!(u64),
        _ => return Ok(false),
    }
    Ok(true)
}
