"""The public functions: each pairs a planner with its reference and hands the call to the runtime."""
