"""The parts of Faster R-CNN, for whole batches at fixed shapes."""
