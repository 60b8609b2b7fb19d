"""`python -m tutti.torch` compiles the adapter now, as for an image, and prints its path."""

from tutti.torch._build import native

print(native().__file__)
