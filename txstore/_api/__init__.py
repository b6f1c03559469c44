"""The public objects, which check arguments and delegate, and `door`, the adapters' way to the engine."""
