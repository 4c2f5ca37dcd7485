"""The life of a serving process: its ports, workers, reloads and drain."""
