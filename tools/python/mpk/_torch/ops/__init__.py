"""The layers for each of PyTorch's ops. PyTorch decomposes the others into these."""

from . import elementwise, indexing, joins, products, reductions, views, windows
from .table import OPS

__all__ = ["OPS", "elementwise", "indexing", "joins", "products", "reductions", "views", "windows"]
