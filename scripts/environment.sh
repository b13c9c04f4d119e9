# Functions that create a Python environment. Source this file from the repository's root.
# The first argument of each function is the absolute path of the environment.
python_version=$(<.python-version)
conda=$(command -v micromamba || command -v mamba || command -v conda || true)
export UV_CONSTRAINT=constraints.txt

exit_with_error() {
  echo "Error: $*" >&2
  exit 1
}

# Succeed if the interpreter $1 runs and has the version in .python-version.
has_python_version() {
  [[ "$("$1" --version 2>/dev/null)" == "Python $python_version."* ]]
}

has_module() {
  "$1/bin/python" -c "import importlib.util as u; raise SystemExit(not u.find_spec('$2'))"
}

# Print the first interpreter on PATH that has the version in .python-version.
find_python() {
  local candidate
  while read -r candidate; do
    has_python_version "$candidate" && echo "$candidate" && return
  done < <(type -aP "python$python_version" python3 python)
  return 1
}

# Create the environment unless it exists. Further arguments name conda-forge packages, which are
# installed if a conda tool is present.
create_environment() {
  local prefix=$1 python
  shift
  if [ -e "$prefix/bin/python" ]; then
    has_python_version "$prefix/bin/python" || exit_with_error \
      "$prefix does not have Python $python_version. Delete that directory and run this again."
  elif [ -n "$conda" ]; then
    echo "Creating $prefix from conda-forge."
    "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
      "python=$python_version" pip "$@"
  elif command -v uv >/dev/null && uv venv --quiet --seed --python "$python_version" "$prefix"; then
    echo "Created $prefix with uv."
  elif python=$(find_python); then
    echo "Creating $prefix with $python."
    "$python" -m venv "$prefix"
  else
    exit_with_error "iac-control needs Python $python_version. Install micromamba, mamba or conda" \
      "(which also provide Ipopt), or uv, or Python $python_version, and run this again."
  fi
  [ -x "$prefix/bin/uv" ] ||
    "$prefix/bin/python" -m pip install --quiet --root-user-action ignore uv
}

run_installer() {
  local prefix=$1
  shift
  "$prefix/bin/uv" pip install --quiet --system-certs --python "$prefix/bin/python" "$@"
}

# Install the further arguments, but never torch: on Linux, PyPI has only its CUDA build.
install_packages() {
  run_installer "$@" --excludes <(echo torch)
}

install_torch() {
  has_module "$1" torch || run_installer "$1" --torch-backend cpu torch 2>/dev/null ||
    exit_with_error "the CPU build of torch could not be downloaded from PyTorch's package index." \
      "Install it into $1, or install micromamba, mamba or conda and delete that directory." \
      "Then run this again."
}

# cyipopt has no wheels, so it is compiled against the environment's Ipopt or the system's.
cyipopt_build_packages=(c-compiler pkg-config)
install_cyipopt() (
  has_module "$1" cyipopt && return
  export PATH="$1/bin:$PATH" PKG_CONFIG_PATH="$1/lib/pkgconfig:${PKG_CONFIG_PATH:-}"
  if pkg-config --exists ipopt 2>/dev/null && command -v cc >/dev/null; then
    echo "Compiling cyipopt, which takes about a minute."
    # A cached wheel would be linked to the Ipopt of another environment.
    install_packages "$1" --no-cache --no-deps cyipopt
  else
    echo "PIQP will be the solver. Ipopt needs micromamba, mamba or conda, or else a C compiler," \
      "pkg-config and Ipopt's development files."
  fi
)
