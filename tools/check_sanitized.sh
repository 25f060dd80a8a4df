#!/usr/bin/env bash
# Run the kernel's tests, on generated input, under GCC's AddressSanitizer and UBSan.
set -euo pipefail
root=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git ls-files -z | xargs -0 cp --parents -t "$work"
sanitize="-fsanitize=address,undefined -fno-sanitize-recover=all"
CFLAGS="$sanitize" LDFLAGS="$sanitize" .venv/bin/pip install --quiet --no-deps --target "$work/site" "$work"

# Python's own allocator would hide overruns of small objects, and Python itself leaks at exit.
export PYTHONPATH="$work/site" PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)"
export LD_PRELOAD
.venv/bin/python -c "import keyratio.kernel.text.tokens as t; assert t.__file__.startswith('$work')"
KEYRATIO_STRESS=1 .venv/bin/pytest --quiet --capture=sys "$root"/tests/test_tokens.py
.venv/bin/pytest --quiet --capture=sys -n auto "$root"/tests/test_{model,store,readers,capped,build,outputs,documents,scoring,rankings,periods,columns,format}.py
