"""Our operations as torch's custom ops."""
