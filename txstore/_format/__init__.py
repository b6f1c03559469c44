"""What the stored bytes mean. Values in, values out, and no I/O. `spec/` describes the same."""
