#!/usr/bin/env bash
# Fuzz the kernel's parsers under AddressSanitizer and UBSan, for SECONDS_EACH each. It needs clang.
# An input that fails is left in the working folder.
set -euo pipefail
work=${FUZZ_FOLDER:-$(mktemp -d)}
[ -n "${FUZZ_FOLDER:-}" ] || trap 'rm -rf "$work"' EXIT
git ls-files -z | xargs -0 cp --parents -t "$work"
# Traps, since atheris's runtime has AddressSanitizer alone. Python's own macros break the checks that are left out.
flags="-fsanitize=address,undefined,fuzzer-no-link -fsanitize-trap=undefined -fno-sanitize=function,pointer-overflow"
CC=clang LDSHARED="clang -shared" CFLAGS="$flags" .venv/bin/pip install --quiet --no-deps --upgrade --target "$work/site" "$work"
.venv/bin/pip install --quiet atheris

runtime=$(.venv/bin/python -c "import atheris; print(atheris.path())")/asan_with_fuzzer.so
for target in tokens conll records blocks; do
    PYTHONPATH="$work/site" PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0 LD_PRELOAD="$runtime" \
        .venv/bin/python tools/fuzz.py "$target" "$work/$target" -max_total_time="${SECONDS_EACH:-45}" -max_len=600 -verbosity=0 -print_final_stats=1
done
