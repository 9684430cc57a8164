# The formatters and linters. `./dev lint` installs them under .deps/lint. mypy is in
# tests/requirements.txt, beside the packages whose types it reads.
name: tensord-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-tools=22.1.0
  # Holds the compiler's own headers (stddef.h, immintrin.h), without which nothing parses.
  - clang-22=22.1.0
  - buf=1.66.0
  - shellcheck=0.11.0
  - ruff=0.16.9
