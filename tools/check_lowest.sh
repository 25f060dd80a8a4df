#!/usr/bin/env bash
# Run the tests with the lowest version of each dependency that pyproject.toml allows.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git ls-files -z | xargs -0 cp --parents -t "$work"
cd "$work"
"${1:-python3}" -m venv env
env/bin/python - >lowest.txt <<'PYTHON'
import re, tomllib

project = tomllib.load(open("pyproject.toml", "rb"))["project"]
extras = project["optional-dependencies"]
needs = [*project["dependencies"], *(one for name in extras.keys() - {"bench"} for one in extras[name])]
# The linters have needs of their own, and are not run here.
print(*(one.replace(">=", "==") for one in needs if not re.match(r"keyratio|.*lint|mypy|ruff", one)), sep="\n")
PYTHON
env/bin/pip install --quiet --requirement lowest.txt .
env/bin/pytest --quiet -n auto
