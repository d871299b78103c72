# The Noise2Void baseline of `monai-psl compare`. Merge it into bundles/psl_denoising/configs/train.yaml.
for_model: psl
from_scratch: true
learning_rate: 2.0e-3
model_changes:
  network: Noise2VoidUNet
  strength: 1.0
  keep_low_frequencies_mm: 0.0
  max_pixel_correlation: null
train#preprocessing#transforms: []
self_supervised_pairs: {_target_: monai_psl.evaluation.noise2void.BlindSpotd}
self_supervised_loss: {_target_: monai_psl.evaluation.noise2void.BlindSpotLoss}
