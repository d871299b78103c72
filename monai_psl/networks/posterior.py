"""The posterior of probabilistic self-learning."""

import torch
from torch import Tensor


def posterior(noisy: Tensor, mean: Tensor, prior_variance: Tensor, noise_variance: Tensor) -> Tensor:
    """The mean and variance, as two channels, of a Gaussian prior after one noisy reading (Eq. 7)."""
    trust = prior_variance / (prior_variance + noise_variance)
    return torch.cat([mean + trust * (noisy - mean), trust * noise_variance], 1)


def pinned_posterior(noisy: Tensor, mean: Tensor, total_variance: Tensor, noise_variance: Tensor) -> Tensor:
    """`posterior`, from the sum of the two variances, which is all that the loss sees, and the measured one.

    Correlated noise makes the sum less than the noise's variance. The neighbours have then predicted that
    much of the noise, so it stays in the mean and counts as its error.
    """
    excess = total_variance - noise_variance
    result = posterior(noisy, mean, excess.clamp(min=0), noise_variance)
    return torch.cat([result[:, :1], result[:, 1:] - excess.clamp(max=0)], 1)
