"""The loss of probabilistic self-learning."""

from torch import Tensor
from torch.nn.modules.loss import _Loss

from monai_psl.errors import UsageError
from monai_psl.networks.phases import split_phases


class PSLLoss(_Loss):
    """Eq. 9 of Bai et al., *Probabilistic self-learning framework for low-dose CT denoising*.

    For each pixel ``y`` of each phase E, with the other phases C of its 2 x 2 block::

        (y - mu)^2 / v + log v + |mu_E - mean(mu_C)| / lambda,      v = sigma_x^2 + sigma_e^2

    averaged over valid pixels. It assumes Gaussian noise that is independent between the phases.

    `pred` holds ``mu`` and ``v`` in channels 2 and 3. `label` holds the noisy slice, and 1 where it counts.

    Args:
        laplace_scale_hu: ``lambda``, the scale of the Laplacian prior on the mean.
    """

    def __init__(self, *, laplace_scale_hu: float) -> None:
        super().__init__()
        self.laplace_scale_hu = float(laplace_scale_hu)

    def forward(self, pred: Tensor, label: Tensor) -> Tensor:
        if pred.shape[1] < 4:
            raise UsageError(
                "PSLLoss needs a network that predicts each phase from the others. Choose another loss."
            )
        mean, variance = pred[:, 2:3], pred[:, 3:4]
        noisy, valid = label[:, :1], label[:, 1:2]
        likelihood = ((noisy - mean) ** 2 / variance + variance.log()) * valid
        means = split_phases(mean)
        # A phase's distance from the mean of the other three is 4/3 of that from the mean of all four.
        distance = (means - means.mean(1, keepdim=True)).abs() * (4 / 3)
        prior = distance * split_phases(valid).amin(1, keepdim=True) / self.laplace_scale_hu
        return (likelihood.sum() + prior.sum()) / valid.sum().clamp(min=1)
