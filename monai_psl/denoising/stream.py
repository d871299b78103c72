"""One scan, slab by slab: every interface and every method denoises through here."""

from collections.abc import Iterator
from functools import partial

from monai_psl.denoising.levels import Level
from monai_psl.denoising.slab_denoiser import DenoisedSlab, SlabDenoiser
from monai_psl.denoising.slabs import read_slabs
from monai_psl.denoising.survey import Survey, survey_scan
from monai_psl.denoising.workers import in_order
from monai_psl.errors import ScanError, UsageError
from monai_psl.io import Scan
from monai_psl.models import ModelSpec
from monai_psl.networks import Denoiser

SLAB_PIXELS = 32 * 512 * 512
# Short slabs share a scan evenly among a CPU's workers. Four slices still show how noise correlates along z.
_CPU_SLAB_PIXELS, _FEWEST_SLICES = 8 * 512 * 512, 4
_MOST_PIXELS_AT_ONCE = 256 * 512 * 512


class NoNoiseFound(ScanError):
    """No slice of the scan has measurable noise, so there is nothing to remove."""


def stream(
    scan: Scan,
    network: Denoiser,
    spec: ModelSpec,
    level: Level,
    *,
    precision: str = "auto",
    uncertainty: bool = False,
) -> Iterator[DenoisedSlab]:
    """The denoised scan, in order.

    Raises:
        NoNoiseFound: at the latest after the last slab.
    """
    if uncertainty and not network.has_variance:
        raise UsageError(f"The {spec.method} model gives no uncertainty. Use cpsl.")
    measures = level.strength is None or (network.needs_noise and (level.strength > 0 or uncertainty))
    survey = survey_scan(scan) if measures else None
    device = next(network.parameters()).device
    denoise = SlabDenoiser(
        network=network,
        spec=spec,
        level=Level(strength=0) if _is_met(level, scan, survey) else level,
        survey=survey,
        device=device,
        precision=precision,
        uncertainty=uncertainty,
    )
    on_cpu, slice_pixels = device.type == "cpu", scan.shape[1] * scan.shape[2]
    pixels = min(SLAB_PIXELS, max(_CPU_SLAB_PIXELS, _FEWEST_SLICES * slice_pixels)) if on_cpu else SLAB_PIXELS
    tasks = (partial(denoise, *each) for each in read_slabs(scan, pixels, network.context))
    noiseless = level.noise_hu is None
    for denoised in in_order(tasks, _MOST_PIXELS_AT_ONCE // max(pixels, 8 * slice_pixels) if on_cpu else 1):
        noiseless &= denoised.noise is not None and denoised.noise.level_hu == 0
        yield denoised
    if noiseless:
        raise NoNoiseFound("no noise was found, so there is none to remove")


def settings(spec: ModelSpec) -> str:
    """What decides the pixels, beside the weights and the level."""
    width_mm = spec.keep_low_frequencies_mm
    return f"low frequencies kept {width_mm:g} mm" if width_mm else ""


def _is_met(level: Level, scan: Scan, survey: Survey | None) -> bool:
    """Whether the scan is as quiet as is asked already. Phases may differ, so each slice of those decides."""
    if level.noise_hu is None or len(scan.stacks) > 1 or survey is None or survey.noise is None:
        return level.dose_gain == 1
    return survey.noise.level_hu <= level.noise_hu
