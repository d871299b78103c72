# The options come first; docs/bundles.md explains each.
dataset_dir: null
list: null
output_dir: null
table: null
shard: null
dose_gain: null # the level: at most one of these three. With none, the model's default applies
noise_hu: null
strength: null
series: null
scale: null
format: null
uncertainty: false
keep_private: false
overwrite: false
quiet: false
device: auto
precision: auto
distributed: $torch.distributed.is_torchelastic_launched()
bundle_root: {_target_: monai_psl.workflow.default_root, shipped: psl, metadata: "@_meta_"}

spec: {_target_: monai_psl.workflow.describe, metadata: "@_meta_", bundle_root: "@bundle_root"}
network_def: $@spec.build_network()
network: {_target_: monai_psl.denoising.load_network, network: "@network_def", folder: "@bundle_root", device: "@device"}
dataset:
  _target_: monai_psl.denoising.Cohort
  dataset_dir: "@dataset_dir"
  list: "@list"
  output_dir: "@output_dir"
  table: "@table"
  shard: "@shard"
  series: "@series"
  scale: "@scale"
  format: "@format"
  uncertainty: "@uncertainty"
  keep_private: "@keep_private"
  overwrite: "@overwrite"
  quiet: "@quiet"
  distributed: "@distributed"
inferer:
  _target_: monai_psl.engines.ScanInferer
  spec: "@spec"
  dose_gain: "@dose_gain"
  noise_hu: "@noise_hu"
  strength: "@strength"
  precision: "@precision"
evaluator:
  _target_: monai_psl.engines.ScanEvaluator
  dataset: "@dataset"
  network: "@network"
  inferer: "@inferer"
  bundle_root: "@bundle_root"

initialize: [{_target_: monai_psl.workflow.initialize}]
run: [$@evaluator.run()]
inference: "%run"
