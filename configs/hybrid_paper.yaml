# The hybrid filter as printed (Park, Lee and Lee 2015), for 8-bit grey images. It needs no data:
#   python -m monai.bundle run training --output_dir MODEL \
#       --config_file "['bundles/hybrid_filter_denoising/configs/train.yaml','configs/hybrid_paper.yaml']"
for_model: hybrid
edge_enhancers: 1 # or 3, for the paper's three scales
k_n: 3.0
from_scratch: true
iterations: 3000
learning_rate: 0.02
model_changes:
  domain: grey
  network: PaperHybridFilter
  network_args:
    edge_enhancers: "@edge_enhancers"
    hidden: 20
    bilaterals:
      - {sigma_px: 5, sigma_range: 2}
      - {sigma_px: 5, sigma_range: 20}
      - {sigma_px: 5, sigma_range: 40}
      - {sigma_px: 5, sigma_range: 60}
      - {sigma_px: 5, sigma_range: 80}
      - {sigma_px: 3, sigma_range: 2, guide: median}
      - {sigma_px: 3, sigma_range: 5, guide: median}
      - {sigma_px: 3, sigma_range: 8, guide: median}
      - {sigma_px: 3, sigma_range: 11, guide: median}
      - {sigma_px: 3, sigma_range: 15, guide: median}
  normalization: {offset: -127.5, scale: 255}
  strength: 1.0
  keep_low_frequencies_mm: 0.0
teaching_image: {_target_: monai_psl.transforms.RandTeachingImage, block_px: 4}
quantum_noise: {_target_: monai_psl.transforms.RandQuantumNoise, k_n: "@k_n"}
train#dataset:
  _target_: monai_psl.data.TeachingDataset
  scans: $@job.scans
  pair: {_target_: monai_psl.data.TeachingPair, image: "@teaching_image", noise: "@quantum_noise", blurs_px: $list(range(@edge_enhancers))}
train#dataloader#batch_size: "@edge_enhancers"
validate#dataset: {_target_: monai_psl.data.TeachingPair, image: "@teaching_image", noise: "@quantum_noise", seed: 1}
self_supervised_pairs: null
self_supervised_loss: {_target_: monai_psl.losses.TeachingLoss}
train#trainer#max_epochs: 5
train#trainer#max_gradient_norm: null
# The paper gives no optimizer and no schedule.
optimizer: $torch.optim.Adam(@network_def.parameters(), lr=@learning_rate, betas=(0.9, 0.99))
lr_schedule: {_target_: monai_psl.handlers.WarmupCosine}
