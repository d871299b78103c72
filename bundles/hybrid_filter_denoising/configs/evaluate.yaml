# The options come first; docs/bundles.md explains each.
dataset_dir: null
reference_dir: null # the same scans at full dose, if there are any
output_dir: null # gets the denoised scans, and report/report.html and report/metrics.json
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
bundle_root: {_target_: monai_psl.workflow.default_root, shipped: hybrid, metadata: "@_meta_"}

spec: {_target_: monai_psl.workflow.describe, metadata: "@_meta_", bundle_root: "@bundle_root"}
network_def: $@spec.build_network()
network: {_target_: monai_psl.denoising.load_network, network: "@network_def", folder: "@bundle_root", device: "@device"}
dataset:
  _target_: monai_psl.denoising.Cohort
  dataset_dir: "@dataset_dir"
  output_dir: "@output_dir"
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
report:
  _target_: monai_psl.evaluation.evaluate.evaluate
  source: $@dataset.dataset_dir
  denoised: $@dataset.output_dir
  reference: "@reference_dir"
  output: $@dataset.output_dir / "report"
  overwrite: true
  series: $@dataset.series
  scale: $@dataset.scale

initialize: [{_target_: monai_psl.workflow.initialize}]
run: [$@evaluator.run(), "@report"]
evaluation: "%run"
evaluate: "%run"
