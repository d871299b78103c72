# The recipe of Bai et al., exactly. Merge it into bundles/psl_denoising/configs/train.yaml; see docs/psl.md.
from_scratch: true
iterations: 100000
learning_rate: 1.0e-4
model_changes:
  network: PaperPSLNet
  network_args: {width: 64}
  normalization: {offset: 1000, scale: 2000}
  strength: 1.0
  keep_low_frequencies_mm: 0.0
train#dataset#patch_px: null
train#dataset#batch_size: 1
train#dataset#validation_batches: 4
train#trainer#transform:
  _target_: monai_psl.transforms.RandPadCropd
  keys: [image, valid]
  pad_px: 16
  value: [-1000, 1] # zero after normalization; the border counts in the loss
  first_axis: 2
train#trainer#optimizer: $torch.optim.Adam(@network_def.parameters(), lr=@learning_rate, betas=(0.9, 0.999))
train#trainer#schedule: {_target_: monai_psl.engines.StepDecay, milestones: [0.5, 0.75], factor: 0.1}
train#trainer#max_gradient_norm: null
