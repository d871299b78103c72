import itertools

import pytest
import torch
from monai.handlers import LrScheduleHandler

from monai_psl.engines import Budget, DenoiserTrainer
from monai_psl.errors import PslError
from monai_psl.handlers import Checkpoints, ScheduleHandler, StepDecay
from monai_psl.optimizers import Muon
from tests.workflow.parts import Interrupt, NoteRates

BATCH = {"image": torch.ones(1, 1, 2, 2), "label": torch.full((1, 1, 2, 2), 3.0)}


def trainer(batches, make_handlers=lambda optimizer: [], **options):
    torch.manual_seed(0)
    network = torch.nn.Conv2d(1, 1, 1)
    optimizer = torch.optim.SGD(network.parameters(), 0.1, momentum=0.5)
    parts = {"network": network, "optimizer": optimizer, "train_handlers": make_handlers(optimizer)}
    return DenoiserTrainer(
        device="cpu", train_data_loader=batches, loss=torch.nn.MSELoss(), **parts, **options
    )


def test_any_iterable_trains_for_its_budget_or_its_epochs():
    endless, finite = (
        trainer(itertools.repeat(BATCH), budget=Budget(iterations=25), max_epochs=4),
        trainer([BATCH] * 3, max_epochs=2),
    )
    for each in (endless, finite):
        each.run()
    assert (endless.state.iteration, finite.state.iteration) == (25, 6)
    assert endless.state.output["loss"] < 1e-3
    with pytest.raises(PslError, match="ran out"):
        trainer(iter([BATCH]), budget=Budget(iterations=2)).run()


def test_monais_schedule_handler_takes_over_from_ours():
    ours, notes = ScheduleHandler(StepDecay(milestones=[0.5])), [NoteRates(), NoteRates()]

    def both(optimizer):
        halving = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        return [ours, LrScheduleHandler(halving, epoch_level=False), notes[1]]

    trainer([BATCH] * 4, lambda _: [ours, notes[0]]).run()
    trainer([BATCH] * 4, both).run()
    assert notes[0].rates == pytest.approx([0.1, 0.1, 0.01, 0.01])
    assert notes[1].rates == pytest.approx([0.1, 0.05, 0.025, 0.0125])


def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path):
    def run(*extra):
        def handlers(optimizer):
            scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 9)
            return [
                LrScheduleHandler(scheduler, epoch_level=False),
                Checkpoints(tmp_path, resume=True),
                *extra,
            ]

        (engine := trainer([BATCH] * 3, handlers, max_epochs=3)).run()
        return engine.network.state_dict()

    unbroken = run()
    with pytest.raises(KeyboardInterrupt):
        run(Interrupt(8))
    torch.testing.assert_close(run(Interrupt(2)), unbroken)
    assert list(tmp_path.iterdir()) == []


def test_the_momentum_of_an_unused_channel_never_becomes_denormal():
    kernel = torch.nn.Parameter(torch.zeros(16, 16))
    optimizer, kernel.grad = Muon([kernel], lr=1e-3, momentum=0.5), torch.eye(16)
    for _ in range(140):
        optimizer.step()
        kernel.grad[0] = 0
    momentum = optimizer.state[kernel]["mean"]
    assert momentum[0, 0] == 0 < momentum[1, 1]


def test_muon_steps_equally_far_in_every_direction():
    kernel = torch.nn.Parameter(torch.zeros(16, 16, 3, 3))
    sizes = torch.logspace(-1, 0, 16)[:, None, None, None]
    kernel.grad = sizes * torch.randn(kernel.shape, generator=torch.Generator().manual_seed(0))
    Muon([kernel], lr=1.0).step()
    singular_values = torch.linalg.svdvals(kernel.detach().flatten(1))
    assert singular_values.max() / singular_values.min() < 2
    assert (kernel * kernel.grad).sum() < 0
