# The recipe of Bai et al., exactly. Merge it into bundles/psl_denoising/configs/train.yaml; see docs/psl.md.
for_model: psl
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
train#preprocessing#transforms:
  - _target_: monai_psl.transforms.NormalizeHUd
    keys: image
    offset: $@job.trained_spec.scaling.get('offset', 1000)
    scale: $@job.trained_spec.scaling.get('scale', 2000)
  # The border is zero, which is -1000 HU, and counts in the loss.
  - {_target_: monai_psl.transforms.RandPadCropd, keys: [image, valid], pad_px: 16, value: [0, 1]}
  - {_target_: monai_psl.transforms.FourPhased, keys: image}
train#trainer#max_epochs: 10
train#trainer#max_gradient_norm: null
optimizer: $torch.optim.Adam(@network_def.parameters(), lr=@learning_rate, betas=(0.9, 0.999))
lr_schedule: {_target_: monai_psl.handlers.StepDecay, milestones: [0.5, 0.75], factor: 0.1}
