"""The three main loops of the matrix product, which convolutions share, and their operand loaders."""
