"""Transforms of whole batches on the device, which carry boxes along."""
