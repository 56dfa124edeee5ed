"""The unfold family."""
