"""A training's progress bar."""

from ignite.engine import Events

from monai_psl.console import Console
from monai_psl.engines import DenoiserTrainer, TrainerEvents


class Progress:
    """Shows the share of the budget that is spent, the loss, and the last estimate of the gain."""

    def __init__(self, *, quiet: bool = False) -> None:
        self.quiet = quiet

    def attach(self, trainer: DenoiserTrainer) -> None:
        if trainer.state.rank == 0:
            trainer.add_event_handler(Events.STARTED, self._open)
            trainer.add_event_handler(TrainerEvents.LOSS_READ, self._show)

    def _open(self, trainer: DenoiserTrainer) -> None:
        self.bar = trainer.cleanup.enter_context(Console(self.quiet).bar("Training", 1.0, trainer.progress))

    def _show(self, trainer: DenoiserTrainer) -> None:
        metrics = trainer.state.metrics
        gain = f", gain {metrics['gain_db']:+.2f} dB" if "gain_db" in metrics else ""
        self.bar.set_postfix_str(f"loss {metrics['train_loss']:.4g}{gain}", refresh=False)
        self.bar.update(trainer.progress - self.bar.n)
        if trainer.progress >= 1:
            self.bar.close()
