name: Release
on:
  push:
    tags: ["v*"]
jobs:
  wheel:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install build --editable . "numba-cuda[cu12]"  # kernels from CUDA 12 load on later drivers too
      - run: python -m numba_gems precompile --output numba_gems/prebuilt
      - run: python -m build --wheel
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: dist/*.whl
