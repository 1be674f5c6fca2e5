#!/usr/bin/env bash
# Runs the README's examples and a set of tests on Linux aarch64, under qemu-user. It needs Debian, but not root.
#
#     tools/aarch64.sh [--cross] FOLDER [PYTEST_ARGUMENT...]
#
# QEMU, an Arm Python and its packages are unpacked in FOLDER, which also keeps the kernel cache for the next run.
# The kernels are built under emulation, as on a real Arm machine. --cross builds them far sooner, with the `python3`
# on the PATH, which then needs emberjit's dependencies. Arguments for pytest replace the usual tests.
set -euo pipefail

TESTS=(
    tests/product/test_installation.py::test_the_python_in_the_manual_runs
    tests/native/test_tiering.py::test_{auto_compiles_what_is_hot_and_nothing_else,deep_recursion_needs_only_a_small_stack}
    tests/native/test_tiering.py::test_{native_code_is_freed_with_its_program,the_interpreter_never_loads_the_compiler}
    tests/native/test_same_behaviour.py::test_float_bits
    tests/embedding/test_{conversions,host_functions}.py
    tests/wasm/test_{calls,exceptions}.py
    tests/wasm/test_against_wasmtime.py::test_every_numeric_instruction_on_edge_values
    tests/batch/test_column_kernel.py::test_{every_operation_on_edge_values,vector_functions_give_the_librarys_bits}
    tests/language/test_scripts.py::test_script
)
TEST_PACKAGES=(hypothesis lupa pytest wasmtime)

is_cross=false
if [[ ${1-} == --cross ]]; then
    is_cross=true
    shift
fi
if [[ ${1:--} == -* ]]; then
    echo "Usage: $0 [--cross] FOLDER [PYTEST_ARGUMENT...]" >&2
    exit 2
fi
FOLDER=$(realpath -m "$1")
shift
(($#)) || set -- "${TESTS[@]}"
cd "$(dirname "$0")/.."

# Runs apt-get with its state in FOLDER, as if nothing were installed.
private_apt() {
    apt-get -qq -o Dir::State="$FOLDER/apt" -o Dir::State::status="$FOLDER/apt/status" -o Dir::Cache="$FOLDER/apt" \
        -o APT::Architectures="arm64,$(dpkg --print-architecture)" -o APT::Sandbox::User="$(id -un)" "$@"
}

unpack_debian() {
    local package archives=$FOLDER/apt/archives
    mkdir -p "$FOLDER/apt/lists/partial" "$archives/partial" "$FOLDER/root/proc"
    touch "$FOLDER/apt/status"
    private_apt update
    private_apt -o APT::Architecture=arm64 install --download-only --no-install-recommends python3 libstdc++6
    # Installing QEMU would register it with the kernel.
    (cd "$archives" && private_apt download qemu-user-static)
    for package in "$archives"/*.deb; do
        dpkg --extract "$package" "$FOLDER/root"
    done
    # LLVM reads this file to learn the processor, and QEMU would show it the real one's.
    printf '%s\t: %s\n' processor 0 Features "fp asimd aes pmull sha1 sha2 crc32 atomics" \
        "CPU implementer" 0x41 "CPU part" 0xd0c >"$FOLDER/root/proc/cpuinfo"
}

install_wheels() {
    local version dependencies
    version=$(readlink "$FOLDER/root/usr/bin/python3")
    dependencies=$(python3 -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"])' \
        <pyproject.toml)
    # shellcheck disable=SC2086
    python3 -m pip install -q --upgrade --target "$FOLDER/site" --python-version "${version#python}" \
        --only-binary :all: --platform=manylinux{2014,_2_27,_2_28}_aarch64 $dependencies "${TEST_PACKAGES[@]}"
}

# QEMU's -0 makes this script `sys.executable`, so the builder and the workers are emulated too.
write_python() {
    cat >"$FOLDER/python" <<'END'
#!/bin/sh
root=${0%/*}/root
PYTHONHOME=$root/usr exec "$root/usr/bin/qemu-aarch64-static" -cpu neoverse-n1 -L "$root" -0 "$0" "$root/usr/bin/python3" "$@"
END
    chmod +x "$FOLDER/python"
}

if [[ ! -x $FOLDER/python ]]; then
    unpack_debian
    install_wheels
    write_python
fi

export EMBERJIT_CACHE=$FOLDER/cache PYTHONPATH=$PWD:$PWD/compiler
unset PYTHONDONTWRITEBYTECODE
if $is_cross; then
    echo "Cross-compiling any kernels that $EMBERJIT_CACHE lacks"
    python3 tools/cross_build.py >/dev/null
fi

PYTHONPATH+=:$FOLDER/site
printed=$("$FOLDER/python" -m emberjit run examples/fib25.ember)
echo "The README's example printed $printed"
[[ $printed == 75025 ]]
PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 "$FOLDER/python" -m pytest -q --no-skips "$@"
