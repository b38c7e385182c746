//! The path of a node in its model's structure, from what exporters leave in a file.

use std::collections::HashSet;

/// The key in a node's metadata under which PyTorch's dynamo exporter lists the modules around it.
pub(crate) const SCOPES: &str = "pkg.torch.onnx.name_scopes";

/// From a name that is a path, as PyTorch's TorchScript exporter writes `/encoder/layer.0/MatMul`. Its last part is the
/// operator, and ONNX Runtime may have added parts such as `/MatMulScaleFusion/` after that.
pub fn layer_in_path(name: &str) -> Option<Vec<String>> {
    let name = name.strip_prefix("fused ").unwrap_or(name);
    let mut parts = Vec::from_iter(name.split('/'));
    while parts.pop_if(|last| last.is_empty() || last.ends_with("Fusion")).is_some() {}
    let (_operator, modules) = parts.split_last().filter(|(_, modules)| !modules.is_empty())?;
    Some(modules.iter().filter(|module| !module.is_empty()).map(|&module| module.into()).collect())
}

/// From a name such as `encoder.layer.0.weight`, whose last part is no module. `called` are the modules that are
/// known to be called, by their dotted names.
pub(crate) fn layer_in_dotted(name: &str, called: &HashSet<&str>) -> Option<Vec<String>> {
    let (modules, last) = name.rsplit_once('.')?;
    let is_word = |text: &str| text.starts_with(char::is_alphabetic);
    (is_word(modules) && is_word(last) && !name.contains('/')).then(|| split_modules(modules, called))
}

/// The modules in the dynamo exporter's list, such as `['', 'encoder', 'encoder.layer.0', 'linear']`. It starts with the
/// whole model, and ends with the operator.
pub(crate) fn modules_in_scopes(list: &str) -> Vec<&str> {
    let mut scopes = Vec::from_iter(list.split('\'').skip(1).step_by(2));
    scopes.pop();
    scopes
}

/// As the TorchScript exporter has them: a number stays with the list that it indexes, as in `layer.0`, and a list that
/// is itself called, as a `Sequential` is, is a layer too.
pub(crate) fn split_modules(dotted: &str, called: &HashSet<&str>) -> Vec<String> {
    let (mut modules, mut start) = (Vec::<String>::new(), 0);
    for part in dotted.split('.') {
        let is_number = !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        match modules.last().filter(|_| is_number) {
            Some(list) => {
                let member = format!("{list}.{part}");
                modules.pop_if(|_| !called.contains(&dotted[..start - 1]));
                modules.push(member);
            }
            None if part.is_empty() => (),
            None => modules.push(part.into()),
        }
        start += part.len() + 1;
    }
    modules
}
