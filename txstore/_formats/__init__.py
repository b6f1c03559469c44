"""One folder for each outside format, which reads and writes it."""
