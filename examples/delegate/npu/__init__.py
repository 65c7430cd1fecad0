"""An ExecuTorch delegate for a made-up NPU."""
