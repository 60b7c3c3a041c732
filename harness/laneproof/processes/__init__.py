"""Starting, watching, calling and stopping trees of processes."""
