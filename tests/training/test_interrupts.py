import signal

import pytest

import nextlook
from nextlook.training.checkpoint import read_checkpoint
from nextlook.training.trainer import Trainer

from toys import same_weights, train_tiny


@pytest.mark.parametrize("has_folder", [True, False])
def test_sigterm_saves_and_then_ends_the_program(data, finished, tmp_path, monkeypatch, has_folder):
    def terminated(*given):
        train_batch(*given)
        for _ in range(2):  # as from a scheduler, and then from torchrun
            signal.raise_signal(signal.SIGTERM)

    train_batch, before, out = (
        Trainer._train_batch,
        signal.getsignal(signal.SIGTERM),
        tmp_path if has_folder else None,
    )
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_train_batch", terminated)
        with pytest.raises(KeyboardInterrupt):
            train_tiny(data, method="gain", epochs=1, out=out)
    assert signal.getsignal(signal.SIGTERM) == before
    if has_folder:
        assert read_checkpoint(tmp_path / "checkpoint.safetensors").state.batches == 1
        assert same_weights(
            train_tiny(data, method="gain", epochs=1, out=out, resume=True), nextlook.load(finished)
        )


def test_a_programs_own_handler_has_its_turn_after_the_save(data, tmp_path, monkeypatch):
    train_batch, saved = Trainer._train_batch, []
    monkeypatch.setattr(
        Trainer, "_train_batch", lambda *each: (train_batch(*each), signal.raise_signal(signal.SIGTERM))
    )
    before = signal.signal(
        signal.SIGTERM, lambda *_: saved.append(read_checkpoint(tmp_path / "checkpoint.safetensors"))
    )
    try:
        with pytest.raises(KeyboardInterrupt):
            train_tiny(data, method="gain", out=tmp_path)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert [each.state.batches for each in saved] == [1]
