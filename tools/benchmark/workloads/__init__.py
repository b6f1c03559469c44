"""The measured work. Each function takes a `Trial`, runs in a process of its own, and checks its values."""
