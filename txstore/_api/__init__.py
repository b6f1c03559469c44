"""The public objects. They check arguments and delegate."""
