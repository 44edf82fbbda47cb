"""The one training loop, and the stages that run in it. Plain PyTorch."""
