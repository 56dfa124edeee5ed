"""The `@cuda.jit` kernels. Each public function builds one from a config; `plan` says which and with what."""
