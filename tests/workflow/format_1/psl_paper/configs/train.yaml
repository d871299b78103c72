dataset_dir: null
output_dir: model
minutes: null
iterations: null
from_scratch: false
device: auto
bundle_root: null
job: null
default_minutes: 5.0
learning_rate: 0.0001
model_changes:
  network: PaperPSLNet
  network_args:
    width: 1
  normalization:
    offset: 1000
    scale: 2000
  strength: 1.0
  keep_low_frequencies_mm: 0.0
spec:
  _target_: monai_psl.models.parse_metadata
  metadata: '@_meta_'
trained_spec: $@spec.changed(@model_changes)
network_def: $@trained_spec.build_network()
train:
  dataset:
    _target_: monai_psl.engines.PatchDataset
    scans: $@job.scans
    patch_px: null
    batch_size: 1
    validation_batches: 4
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
      laplace_scale_hu: 60
    optimizer: $torch.optim.Adam(@network_def.parameters(), lr=@learning_rate, betas=(0.9,
      0.999))
    schedule:
      _target_: monai_psl.engines.StepDecay
      milestones:
      - 0.5
      - 0.75
      factor: 0.1
    max_gradient_norm: null
    transform:
      _target_: monai_psl.transforms.RandPadCropd
      keys:
      - image
      - valid
      pad_px: 16
      value:
      - -1000
      - 1
      first_axis: 2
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
