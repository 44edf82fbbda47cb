"""What LCC-Net and ETS share: the cell classifier, its losses and its training."""
