# Train with DistributedDataParallel. Merge it into any bundle's train.yaml, and start that with torchrun.
# Each process draws batches of its own, so the batch grows with their number. The first writes and logs.
distributed: true
