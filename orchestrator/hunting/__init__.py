"""The programs that a hunt tries. They are plain source, so nothing here imports torch."""
