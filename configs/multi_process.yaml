# Train with DistributedDataParallel. Under torchrun the bundles do so even without this overlay.
# Each process draws batches of its own, so the batch grows with their number. The first writes and logs.
distributed: true
