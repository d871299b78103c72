# The options come first; docs/bundles.md explains each.
bundle_root: {_target_: monai_psl.workflow.default_root, shipped: psl, metadata: "@_meta_"}
dataset_dir: null # scans to learn from; simulated ones if null
reference_dir: null # the same scans at full dose, if there are any
output_dir: psl_model
series: null
scale: null
minutes: null
iterations: null
seed: 0
from_scratch: false
resume: false
overwrite: false
device: auto
precision: auto
distributed: $torch.distributed.is_torchelastic_launched()
quiet: false
mlflow: true
experiment: monai-psl
upload_previews: false
for_model: psl
model_changes: {} # to the "monai_psl" section of metadata.json, such as {network_args: {width: 48}}
spec: {_target_: monai_psl.workflow.describe, metadata: "@_meta_", bundle_root: "@bundle_root"}
job: {
  _target_: monai_psl.workflow.TrainingJob, spec: "@spec", bundle_root: "@bundle_root", dataset_dir: "@dataset_dir",
  reference_dir: "@reference_dir", output_dir: "@output_dir", series: "@series", scale: "@scale", minutes: "@minutes",
  iterations: "@iterations", default_minutes: "@default_minutes", seed: "@seed", from_scratch: "@from_scratch",
  resume: "@resume", overwrite: "@overwrite", device: "@device", precision: "@precision", distributed: "@distributed",
  quiet: "@quiet", mlflow: "@mlflow", experiment: "@experiment", upload_previews: "@upload_previews",
  for_model: "@for_model", model_changes: "@model_changes"}

# The network. `network_def` may be any 2D image-to-image network, such as MONAI's UNet.
network_def: $@job.trained_spec.build_network()
trainee: {_target_: monai_psl.workflow.Trainee, job: "@job", network_def: "@network_def", preprocessing: "@train#preprocessing"}
network: $@trainee.network

# The recipe.
default_minutes: 5
learning_rate: $4e-3 if @trainee.from_scratch else 1e-3
optimizer: {_target_: monai_psl.optimizers.Muon, params: $@network_def.parameters(), lr: $float(@learning_rate)}
lr_schedule: {_target_: monai_psl.handlers.WarmupCosine}
self_supervised_pairs: null # each phase is the label of the other three
self_supervised_loss: {_target_: monai_psl.losses.PSLLoss, laplace_scale_hu: 60}
reference_pairs: {_target_: monai_psl.transforms.ReferenceLabeld}
reference_loss: {_target_: monai_psl.losses.RecorruptedLoss}
loss: $@self_supervised_loss if @reference_dir is None else @reference_loss
val_interval: 1

train:
  preprocessing:
    _target_: Compose
    transforms:
      - _target_: monai_psl.transforms.NormalizeHUd
        keys: image
        offset: $@job.trained_spec.scaling.get('offset', 1000)
        scale: $@job.trained_spec.scaling.get('scale', 2000)
      # The shift lets every pixel be every phase.
      - {_target_: monai_psl.transforms.RandPadCropd, keys: image, pad_px: 1, reflect: true}
      - {_target_: monai_psl.transforms.FourPhased, keys: image}
  dataset:
    _target_: monai_psl.data.PatchDataset
    scans: $@job.scans
    transform: "@train#preprocessing"
    context: $@network.context
    patch_px: 64
    batch_size: 8
  dataloader: {_target_: DataLoader, dataset: "@train#dataset", batch_size: "@train#dataset#batch_size", num_workers: 0}
  inferer: {_target_: SimpleInferer}
  handlers:
    - {_target_: monai_psl.handlers.ScheduleHandler, schedule: "@lr_schedule"}
    - {_target_: ValidationHandler, validator: "@validate#evaluator", interval: "@val_interval"}
    - {_target_: monai_psl.handlers.Checkpoints, output_dir: $@job.output_dir, resume: $@job.resume, run: $@trainee.run, quiet: $@job.quiet}
    - _target_: monai_psl.handlers.MLflowRun
      _disabled_: $not @job.mlflow
      writer: "@writer"
      name: $@job.model_name
      experiment: $@job.experiment
      upload_previews: $@job.upload_previews
    - {_target_: monai_psl.handlers.Progress, quiet: $@job.quiet}
  trainer:
    _target_: monai_psl.engines.DenoiserTrainer
    device: $@job.torch_device
    network: "@network"
    train_data_loader: "@train#dataloader"
    prepare_batch: {_target_: monai_psl.engines.PatchBatches, preprocessing: "@train#preprocessing", network: "@network"}
    transform: $@self_supervised_pairs if @reference_dir is None else @reference_pairs
    inferer: "@train#inferer"
    loss: "@loss"
    optimizer: "@optimizer"
    max_gradient_norm: 1.0
    budget: $@job.budget
    max_epochs: $@job.budget.epochs(at_most=5)
    precision: $@job.precision
    seed: $@job.seed
    distributed: $@job.distributed
    train_handlers: "@train#handlers"
    required_handlers: ["@writer"]

validate:
  dataset: {_target_: monai_psl.data.HeldOutSlices, scans: $@job.scans, context: $@network.context}
  dataloader: {_target_: DataLoader, dataset: "@validate#dataset", batch_size: 1, num_workers: 0}
  handlers: []
  evaluator:
    _target_: monai_psl.engines.GainEvaluator
    device: $@job.torch_device
    network: "@network"
    val_data_loader: "@validate#dataloader"
    keep_low_frequencies_mm: $@job.trained_spec.keep_low_frequencies_mm
    val_handlers: "@validate#handlers"

writer:
  _target_: monai_psl.handlers.ModelWriter
  output_dir: $@job.output_dir
  evaluator: "@validate#evaluator"
  section: $@trainee.section
  configs: $@trainee.configs
  started_from: $@trainee.started_from
  overwrite: $@job.overwrite
  resume: $@job.resume
  quiet: $@job.quiet

initialize: [{_target_: monai_psl.workflow.initialize}]
run: [$@train#trainer.run()]
training: "%run"
