"""What the importers and exporters share: outside files, their nodes and rows, and outputs."""
