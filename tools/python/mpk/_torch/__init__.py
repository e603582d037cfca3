"""From PyTorch modules to graphs. Only `from_torch` and torch.compile import this package."""
