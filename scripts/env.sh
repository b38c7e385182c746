# Sourced by the other scripts. Builds and downloads live in a cache outside the checkout, since tract is slow to build.
set -euo pipefail
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export OPMETER_CACHE=${OPMETER_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/opmeter}
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$OPMETER_CACHE/target}
RELEASE=$CARGO_TARGET_DIR/release
VENV=$OPMETER_CACHE/venv

# Always one profile and the whole workspace: any other choice changes features, and builds tract again.
cargo_all() {
  cargo "$1" --manifest-path "$ROOT/Cargo.toml" --release --workspace --locked "${@:2}"
}

python_tools() {
  if ! cmp -s "$ROOT/tests/requirements.txt" "$VENV/requirements.txt"; then
    python3 -m venv "$VENV"
    "$VENV/bin/pip" install --quiet -r "$ROOT/tests/requirements.txt"
    cp "$ROOT/tests/requirements.txt" "$VENV/"
  fi
  export PATH=$VENV/bin:$PATH
}

# Builds the wheel and installs it, so that tests and benchmarks use what users get.
python_package() {
  python_tools
  rm -rf "$OPMETER_CACHE/wheels"
  (cd "$ROOT" && maturin build --release --locked --out "$OPMETER_CACHE/wheels") >"$OPMETER_CACHE/maturin.log" 2>&1 ||
    { cat "$OPMETER_CACHE/maturin.log" && return 1; }
  pip install --quiet --force-reinstall --no-deps "$OPMETER_CACHE"/wheels/*.whl
}

# Prints the path of MiniLM's ONNX file (90 MB), or with `_quantized` of that one (23 MB). Each is downloaded once.
minilm() {
  python -c "from huggingface_hub import hf_hub_download as get; print(get('Xenova/all-MiniLM-L6-v2', 'onnx/model${1:-}.onnx'))"
}
