# Options; docs/bundles.md lists more. `initialize` checks them, and fills in `bundle_root` and `job`.
dataset_dir: null # scans to learn from; simulated ones if null
output_dir: hybrid_model
minutes: null
iterations: null
from_scratch: false
device: auto
bundle_root: null
job: null

# The recipe.
default_minutes: 0.5
learning_rate: $2e-2 if @from_scratch else 2e-3
model_changes: {} # to the "monai_psl" section of metadata.json, such as {network_args: {hidden: 20}}
spec: {_target_: monai_psl.models.parse_metadata, metadata: "@_meta_"}
trained_spec: $@spec.changed(@model_changes)
network_def: $@trained_spec.build_network()
train:
  dataset: {_target_: monai_psl.engines.PatchDataset, scans: $@job.scans, patch_px: 64, batch_size: 4, validation_batches: 24}
  inferer: {_target_: SimpleInferer}
  trainer:
    _target_: monai_psl.engines.DenoiserTrainer
    job: "@job"
    network: "@network_def"
    dataset: "@train#dataset"
    inferer: "@train#inferer"
    max_epochs: 5
    transform: {_target_: monai_psl.transforms.Recorruptd}
    val_transform: {_target_: monai_psl.transforms.Recorruptd}
    loss: {_target_: monai_psl.engines.RecorruptedLoss}
    optimizer: $torch.optim.AdamW(@network_def.parameters(), lr=@learning_rate, fused=True)
    schedule: {_target_: monai_psl.engines.WarmupCosine}
    max_gradient_norm: 1.0

initialize: [{_target_: monai_psl.workflow.initialize}]
run: [{_target_: monai_psl.workflow.run, engine_id: train#trainer}]
training: "%run"
