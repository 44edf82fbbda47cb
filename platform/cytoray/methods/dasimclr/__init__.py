"""DA-SimCLR: contrastive pretraining on normal tiles, and screening by distance from them."""
