"""Runs planned calls: array libraries, streams, compiling, the disk cache and launching."""
