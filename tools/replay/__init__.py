"""Shows whether two versions of the package plan the same launches and compile the same machine code."""
