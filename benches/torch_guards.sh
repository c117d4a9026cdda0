#!/bin/sh
# Builds and runs torch_guards.cpp. Needs a GPU, g++, the CUDA toolkit, and PyTorch in python3.
set -eu
torch=$(python3 -c 'import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])')
cuda=${CUDA_HOME:-/usr/local/cuda}
build=$(mktemp -d)
trap 'rm -r "$build"' EXIT
g++ -std=c++20 -O2 -pthread -o "$build/torch_guards" "$(dirname "$0")/torch_guards.cpp" \
    -isystem "$torch/include" -isystem "$cuda/include" -L "$torch/lib" -L "$cuda/lib64" \
    -Wl,-rpath,"$torch/lib:$cuda/lib64" -Wl,--no-as-needed -ltorch_cuda -ltorch_cpu -lc10_cuda -lc10 -lcudart
"$build/torch_guards"
