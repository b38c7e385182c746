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

# Makes the folder that is given first hold the packages that follow, from conda-forge.
conda_environment() {
  if [ "$(cat "$1/packages.txt" 2>/dev/null)" != "${*:2}" ]; then
    rm -rf "$1"
    micromamba create --yes --quiet --prefix "$1" --channel conda-forge "${@:2}" || return
    echo "${*:2}" >"$1/packages.txt"
  fi
}

# Installs the wheel beside PyTorch from conda-forge (2 GB), and sets TORCH_BIN. With `old`, that is the oldest version
# that opmeter supports. Call `python_package` first.
torch_environment() {
  local prefix=$OPMETER_CACHE/torch packages=(pytorch-cpu=2.13.0 'torchvision=0.28.0=cpu*' transformers=5.17.0)
  if [ "${1:-}" = old ]; then
    prefix+=-old packages=(pytorch-cpu=2.4.1 'torchvision=0.19.1=cpu*' transformers=4.46.3 'setuptools<80')
  fi
  packages+=(python=3.11 pytest jsonschema)
  conda_environment "$prefix" "${packages[@]}"
  TORCH_BIN=$prefix/bin
  pip --python "$TORCH_BIN/python" install --quiet --force-reinstall --no-deps --root-user-action ignore "$OPMETER_CACHE"/wheels/*.whl
}

# Installs llama.cpp from conda-forge (1 GB), and prints the folder that it is in. The argument is `current`, `old`, or
# `python` for llama-cpp-python with the build that it needs.
llama_environment() {
  local prefix=$OPMETER_CACHE/llama-$1 packages
  case $1 in
    current) packages=('llama.cpp=9222=cpu*') ;;
    old) packages=('llama.cpp=5649=cpu*') ;;
    python) packages=('llama.cpp=6191=cpu*' llama-cpp-python=0.3.16 python=3.11) ;;
  esac
  conda_environment "$prefix" "${packages[@]}" >&2 && echo "$prefix"
}

# Unpacks Debian's Prometheus, and prints the folder of its programs. Installing it would start it as a service.
prometheus_programs() {
  local folder=$OPMETER_CACHE/debian-prometheus package
  if [ ! -x "$folder/usr/bin/promtool" ]; then
    mkdir -p "$folder"
    # From Debian 13 on, promtool is a package of its own.
    for package in $(apt-cache search --names-only '^prom(etheus|tool)$' | cut -d' ' -f1); do
      (cd "$folder" && apt-get download -qq -oAPT::Sandbox::User="$(id -un)" "$package" && dpkg-deb --extract "$package"_*.deb .) >&2 || return
    done
  fi
  [ -x "$folder/usr/bin/promtool" ] && echo "$folder/usr/bin"
}

# Whether the environments of PyTorch and llama.cpp can be had here.
can_have_conda() {
  [ "$(uname -m)" = x86_64 ] && command -v micromamba >/dev/null
}

# Prints the path of MiniLM's ONNX file (90 MB), or with `_quantized` of that one (23 MB). Each is downloaded once.
minilm() {
  python -c "from huggingface_hub import hf_hub_download as get; print(get('Xenova/all-MiniLM-L6-v2', 'onnx/model${1:-}.onnx'))"
}
