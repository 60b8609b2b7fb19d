"""Collectives that always end, and name the rank at fault. Import `tutti.torch` for PyTorch."""
