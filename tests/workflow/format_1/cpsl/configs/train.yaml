dataset_dir: null
output_dir: model
minutes: null
iterations: null
from_scratch: false
device: auto
bundle_root: null
job: null
default_minutes: 5.0
learning_rate: $4e-3 if @from_scratch else 2e-4
model_changes:
  network_args:
    widths:
    - 4
    - 4
    - 4
    - 4
    encoder_depths:
    - 0
    - 0
    - 0
    - 1
    decoder_depths:
    - 1
    - 0
    - 0
spec:
  _target_: monai_psl.models.parse_metadata
  metadata: '@_meta_'
trained_spec: $@spec.changed(@model_changes)
network_def: $@trained_spec.build_network()
averaged:
  _target_: monai_psl.engines.AveragedWeights
  network: '@network_def'
  decay: 0.98
refine:
  _target_: monai_psl.transforms.Refined
  teacher: $@averaged.network
  renew_at: $[0.5, 0.75] if @from_scratch else [0.0]
train:
  dataset:
    _target_: monai_psl.engines.PatchDataset
    scans: $@job.scans
    patch_px: 32
    batch_size: 4
    validation_batches: 6
  inferer:
    _target_: SimpleInferer
  trainer:
    _target_: monai_psl.engines.DenoiserTrainer
    job: '@job'
    network: '@network_def'
    dataset: '@train#dataset'
    inferer: '@train#inferer'
    max_epochs: 8
    transform:
      _target_: Compose
      transforms:
      - '@refine'
      - _target_: monai_psl.engines.mirror_at_random
        _mode_: callable
      - _target_: monai_psl.engines.add_lesion_twins
        _mode_: callable
    val_transform:
      _target_: monai_psl.transforms.Recorruptd
      alpha: 0.5
    loss:
      _target_: monai_psl.engines.LesionKeepingLoss
    val_loss:
      _target_: monai_psl.engines.RecorruptedLoss
    optimizer:
      _target_: monai_psl.engines.Muon
      params: $@network_def.parameters()
      lr: '@learning_rate'
    schedule:
      _target_: monai_psl.engines.WarmupCosine
    averaged: '@averaged'
    max_gradient_norm: 1.0
initialize:
- _target_: monai_psl.workflow.initialize
run:
- _target_: monai_psl.workflow.run
  engine_id: train#trainer
training: '%run'
mlflow: null
quiet: null
precision: null
overwrite: null
