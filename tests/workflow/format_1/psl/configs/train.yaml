dataset_dir: null
output_dir: model
minutes: null
iterations: null
from_scratch: false
device: auto
bundle_root: null
job: null
default_minutes: 5.0
learning_rate: $4e-3 if @from_scratch else 1e-3
model_changes:
  network_args:
    width: 4
    depth: 2
  strength: 0.7
spec:
  _target_: monai_psl.models.parse_metadata
  metadata: '@_meta_'
trained_spec: $@spec.changed(@model_changes)
network_def: $@trained_spec.build_network()
train:
  dataset:
    _target_: monai_psl.engines.PatchDataset
    scans: $@job.scans
    patch_px: 32
    batch_size: 4
  inferer:
    _target_: SimpleInferer
  trainer:
    _target_: monai_psl.engines.DenoiserTrainer
    job: '@job'
    network: '@network_def'
    dataset: '@train#dataset'
    inferer: '@train#inferer'
    max_epochs: 10
    loss:
      _target_: monai_psl.engines.PSLLoss
      laplace_scale_hu: 45
    optimizer:
      _target_: monai_psl.engines.Muon
      params: $@network_def.parameters()
      lr: '@learning_rate'
    schedule:
      _target_: monai_psl.engines.WarmupCosine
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
