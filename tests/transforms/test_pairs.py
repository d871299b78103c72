import pytest
import torch
from monai.transforms import Compose, Flipd, RandShiftIntensityd, ScaleIntensityRanged

import monai_psl
from monai_psl.errors import UsageError
from monai_psl.losses import LesionKeepingLoss, RecorruptedLoss
from monai_psl.noise import drawing_maps, make_phantom, measure_noise, simulate_scan
from monai_psl.transforms import FourPhased, NormalizeHUd, ReferenceLabeld, Refined
from monai_psl.transforms.encoding import InputEncoding


@pytest.fixture(scope="module")
def stacks():
    """Two stacks of five slices, of which the second lacks a neighbour; and the clean middle slice."""
    scan = simulate_scan(make_phantom(5, 128, seed=5, step_mm=1), noise_hu=40)
    maps = drawing_maps(scan.noisy, measure_noise(scan.noisy, range(5)))
    image = scan.noisy[torch.tensor([[0, 1, 2, 3, 4], [2, 1, 2, 3, 4]])]
    return {"image": image, "noise": maps[[2, 2]], "valid": torch.ones_like(image[:, :1])}, scan.clean[2]


@torch.no_grad()
def test_refinement_targets_a_frozen_estimate_and_keeps_the_neighbours(stacks):
    (batch, clean), teacher = stacks, monai_psl.load("cpsl", device="cpu").network
    refine = Refined(teacher=teacher, renew_at=[0.5], repeats=2)
    early, late = (refine({**batch, "progress": progress}) for progress in (0.1, 0.6))
    assert (late["label"][:, 0] - clean).std() < (early["label"][:, 0] - clean).std() / 2
    assert late["image"].shape == (4, 5, 128, 128)
    assert [torch.equal(stack[0], stack[2]) for stack in late["image"]] == [False, True] * 2
    assert (late["image"][:, 3] - clean).std() == pytest.approx(
        (batch["image"][:, 3] - clean).std(), rel=0.25
    )
    torch.nn.init.zeros_(teacher.head.weight)
    assert torch.equal(refine({**batch, "progress": 0.9})["label"], late["label"])


@torch.no_grad()
def test_refinement_clips_its_noise_as_the_scanner_did(stacks):
    refine = Refined(teacher=monai_psl.load("cpsl", device="cpu").network, renew_at=[0])
    batch = {**stacks[0], "progress": 0}
    assert refine(batch)["image"].min() < -1050
    assert refine({**batch, "image": batch["image"].clamp(min=-1024)})["image"].min() == -1024


@pytest.mark.parametrize("channels", [1, 3])
def test_erasing_inserted_findings_costs_more_than_squared_error_says(stacks, channels):
    torch.manual_seed(0)
    batch, clean = stacks
    reference = clean.expand(2, 1, -1, -1)
    pair = ReferenceLabeld(findings=True)({**batch, "reference": reference})
    inserted = pair["label"][:, :1] - reference
    torch.testing.assert_close((pair["image"] - batch["image"])[:, 2:3], inserted, atol=1e-3, rtol=0)

    def cost(loss):
        erased, elsewhere = (pair["label"][:, :1] - error for error in (inserted, inserted.roll(9, 3)))
        return [loss(pred.expand(-1, channels, -1, -1), pair["label"]) for pred in (erased, elsewhere)]

    (erased, elsewhere), plain = cost(LesionKeepingLoss(variance_weight=0)), cost(RecorruptedLoss())
    assert erased / elsewhere > 1.2 * plain[0] / plain[1]


def test_an_encoding_undoes_its_preprocessing():
    steps = [
        Flipd("label"),
        NormalizeHUd("image"),
        NormalizeHUd("image", offset=-0.5, scale=0.1),
        FourPhased("image"),
    ]
    image = 100 * torch.randn(1, 6, 8, generator=torch.Generator().manual_seed(0))
    encoded = Compose(steps)({"image": image, "label": image})["image"].as_tensor()
    encoding = InputEncoding.of(Compose([RandShiftIntensityd("image", 5), Flipd("image"), Compose(steps)]))
    assert encoding == InputEncoding(0, 200, four_phase=True)
    torch.testing.assert_close(encoding.decode(encoded[None])[0], image, atol=1e-3, rtol=0)


def test_a_step_that_inference_could_not_repeat_is_refused():
    with pytest.raises(UsageError, match="ScaleIntensityRanged"):
        InputEncoding.of(ScaleIntensityRanged("image", -1000, 1000, 0, 1))


def test_the_variance_loss_is_least_at_the_true_error_variance():
    error_hu = 5 * torch.randn(1, 64, 64, generator=torch.Generator().manual_seed(0)).sign()
    ones = torch.ones_like(error_hu)
    label = torch.stack([0 * ones, ones, 10 * ones, 9 * ones], 1)
    losses = [RecorruptedLoss(1.0)(torch.stack([error_hu, guess * ones], 1), label) for guess in (12, 16, 20)]
    assert losses[1] < min(losses[0], losses[2])
    assert RecorruptedLoss()(error_hu[:, None], label) == pytest.approx(0.5, abs=1e-3)
