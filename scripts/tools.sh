# shellcheck shell=bash
# Finds or installs the tools that ./dev uses. Expects ROOT and STATE.

fail() { printf '%s\n' "$@" >&2; exit 1; }

need_c_compiler() {
  command -v cc >/dev/null ||
    fail "A C compiler is needed to link Rust programs. Install build-essential (Debian, Ubuntu), gcc (Fedora) or Xcode's command line tools."
}

# Whether the Rust on the PATH can build the binary with its built-in policies.
rust_is_enough() {
  command -v cargo >/dev/null && command -v cc >/dev/null || return 1
  local needed found
  needed=$(sed -n 's/^rust-version = "1\.\([0-9]*\)"$/\1/p' "$ROOT/Cargo.toml")
  found=$(rustc --version 2>/dev/null | cut -d. -f2) || return 1
  [ "$found" -ge "$needed" ] && [ -d "$(rustc --print target-libdir --target wasm32-unknown-unknown 2>/dev/null)" ]
}

# Puts the tools of environment.yml first on the PATH, installing them if that file is new.
use_pinned_tools() {
  need_c_compiler
  local prefix=${WASMGATE_TOOLS:-$STATE/tools}
  if ! cmp -s "$ROOT/environment.yml" "$prefix/environment.yml"; then
    install_tools "$prefix"
    cp "$ROOT/environment.yml" "$prefix/environment.yml"
  fi
  export PATH=$prefix/bin:$PATH
}

install_tools() {
  local manager
  manager=$(type -P micromamba mamba conda | head -n 1) || true
  [ -n "$manager" ] || fail \
    "The tools in environment.yml are installed with micromamba, mamba or conda, and none of them is on the PATH." \
    "Install one: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" \
    "For ./dev serve alone, rustup is enough: rustup update stable && rustup target add wasm32-unknown-unknown"
  echo "Installing the tools of environment.yml into $1" >&2
  # Only ever a folder that a package manager made.
  if [ -d "$1/conda-meta" ]; then rm -rf "$1"; fi
  mkdir -p "$(dirname "$1")"
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$manager" env create --quiet --prefix "$1" --file "$ROOT/environment.yml" >&2
}
