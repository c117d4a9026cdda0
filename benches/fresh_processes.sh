#!/usr/bin/env bash
# Times a case of `check numba` with forking, beside starting Python and importing numba for each.
#
#   benches/fresh_processes.sh CTXCHECK PYTHON
set -euo pipefail

ctxcheck=$1 python=$2 cases=200
adapter=${ADAPTER:-$(dirname "$0")/../python/ctxcheck/adapters/numba_adapter.py}
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

cp "$adapter" "$work/forked.py"
{ cat "$adapter"; echo 'FORK = False'; } >"$work/started.py"
# With every finding suppressed nothing is shrunk, so only the cases are timed.
echo '* subject=*.py' >"$work/all"

for way in forked started; do
    start=$(date +%s%N)
    "$ctxcheck" check "$work/$way.py" --python "$python" --cases "$cases" --jobs 1 \
        --suppressions "$work/all" --save "$work/saved" >/dev/null
    echo "$way: $((($(date +%s%N) - start) / cases / 1000)) µs a case"
    cases=10
done
