dataset_dir: null
output_dir: model
minutes: null
iterations: null
from_scratch: false
device: auto
bundle_root: null
job: null
default_minutes: 0.5
learning_rate: 0.02
model_changes:
  domain: grey
  network: PaperHybridFilter
  network_args:
    edge_enhancers: '@edge_enhancers'
    hidden: 20
    bilaterals:
    - sigma_px: 5
      sigma_range: 2
    - sigma_px: 5
      sigma_range: 20
    - sigma_px: 5
      sigma_range: 40
    - sigma_px: 5
      sigma_range: 60
    - sigma_px: 5
      sigma_range: 80
    - sigma_px: 3
      sigma_range: 2
      guide: median
    - sigma_px: 3
      sigma_range: 5
      guide: median
    - sigma_px: 3
      sigma_range: 8
      guide: median
    - sigma_px: 3
      sigma_range: 11
      guide: median
    - sigma_px: 3
      sigma_range: 15
      guide: median
  normalization:
    offset: -127.5
    scale: 255
  strength: 1.0
  keep_low_frequencies_mm: 0.0
spec:
  _target_: monai_psl.models.parse_metadata
  metadata: '@_meta_'
trained_spec: $@spec.changed(@model_changes)
network_def: $@trained_spec.build_network()
train:
  dataset:
    _target_: monai_psl.engines.TeachingDataset
    scans: $@job.scans
    image:
      _target_: monai_psl.transforms.RandTeachingImage
      block_px: 4
    noise:
      _target_: monai_psl.transforms.RandQuantumNoise
      k_n: '@k_n'
    blurs_px: $list(range(@edge_enhancers))
  inferer:
    _target_: SimpleInferer
  trainer:
    _target_: monai_psl.engines.DenoiserTrainer
    job: '@job'
    network: '@network_def'
    dataset: '@train#dataset'
    inferer: '@train#inferer'
    max_epochs: 5
    transform: null
    val_transform: null
    loss:
      _target_: monai_psl.engines.TeachingLoss
    optimizer: $torch.optim.Adam(@network_def.parameters(), lr=@learning_rate, betas=(0.9,
      0.99))
    schedule:
      _target_: monai_psl.engines.WarmupCosine
    max_gradient_norm: null
initialize:
- _target_: monai_psl.workflow.initialize
run:
- _target_: monai_psl.workflow.run
  engine_id: train#trainer
training: '%run'
edge_enhancers: 1
k_n: 3.0
mlflow: null
quiet: null
precision: null
overwrite: null
