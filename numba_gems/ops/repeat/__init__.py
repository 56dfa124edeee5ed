"""The repeat family."""
