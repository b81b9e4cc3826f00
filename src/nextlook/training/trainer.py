"""The one trainer. It runs a method's stages inside a budget, and keeps the last stage's best weights."""

import math
import time
from collections.abc import Callable
from itertools import islice
from statistics import fmean
from threading import Event

import numpy as np
import torch
from torch import Tensor

from nextlook.analysis.scoring import Case, Scorer
from nextlook.core.seeds import derive
from nextlook.data.augment import augmented, jittered
from nextlook.data.parts import shuffled
from nextlook.errors import NextlookError
from nextlook.methods.base import Batch, Stage
from nextlook.methods.registry import find_method
from nextlook.model import Model
from nextlook.progress import Show
from nextlook.training.averaging import Averages
from nextlook.training.checkpoint import Checkpoint, RunState
from nextlook.training.optimiser import Optimiser
from nextlook.training.options import Options
from nextlook.training.prepare import Prepared
from nextlook.training.schedule import VALIDATION_SHARE, Budget, Plateau, linear_factor

CHECKPOINT_SECONDS = 20.0

_VALIDATION_BATCH = 128
_TRAINING_PER_VALIDATION = 15  # under a budget in minutes, seconds of training for each one of validation
_WEIGHTS, _ORDER, _BATCH, _VALIDATION = range(4)  # what a derived seed is for


class Trainer:
    def __init__(
        self,
        data: Prepared,
        options: Options,
        device: torch.device,
        earlier: Checkpoint | None,
        save: Callable[[Checkpoint], None],
    ) -> None:
        began = time.monotonic()
        self._data = data
        self._options = options
        self._write = save
        self._config = earlier.config if earlier else data.config
        self._settings = self._config.typed_settings()
        self._agent = self._config.build(derive(options.seed, _WEIGHTS)).to(device)
        self._stages = find_method(options.method).stages(
            self._settings, self._agent, self._config.stop.steps
        )
        # Batches are of nearly equal size, so none is left with a single image.
        self._epoch_batches = min(
            math.ceil(len(data.train) / self._settings.batch_size), len(data.train) // 2
        )
        self._order: tuple[int, tuple[Tensor, ...]] = (-1, ())
        minutes, epochs = options.budget
        self._budget = Budget(minutes and minutes * 60, epochs and epochs * self._epoch_batches)
        self._state = earlier.state if earlier else RunState()
        self._best_weights = earlier.best_weights if earlier else {}
        self._begin_stage()
        self._learning_rate = 0.0
        self.collapse: str | None = None  # a warning about the best weights' policy, if they are of this run
        if earlier:
            self._agent.load_state_dict(earlier.weights)
            self._optimiser.restore(earlier.optimiser)
            self._averages.restore(earlier.averages)
        self._began = began - self._state.seconds
        self._saved_at = self._next_validation_at = self._state.seconds

    @property
    def finished(self) -> bool:
        return self._state.stage == len(self._stages)

    def run(self, show: Show, interrupted: Event) -> Model:
        """Train until the budget is spent or `interrupted` is set, and save."""
        self._save()
        while not self.finished and not interrupted.is_set():
            stage = self._stages[self._state.stage]
            self._train_batch(stage)
            ends_stage = self._stage_fraction() >= 1
            is_due = self._state.batches % (self._epoch_batches * self._settings.validate_every) == 0
            if ends_stage or (is_due and self._seconds() >= self._next_validation_at):
                self._review(stage, ends_stage)
            elif self._seconds() - self._saved_at >= CHECKPOINT_SECONDS:
                self._save()
            show(self._describe(stage), self._spent())
        if not self.finished:
            self._save()
        if self._best_weights:
            self._agent.load_state_dict(self._best_weights)
        self._agent.zero_grad()
        return Model(self._config, self._agent, self._data.parts)

    def _train_batch(self, stage: Stage) -> None:
        state = self._state
        if not stage.trains.training:
            self._agent.eval()
            stage.trains.train()
        self._learning_rate = self._settings.learning_rate * self._rate_factor()
        stage.trains.zero_grad()
        with torch.enable_grad():
            loss = stage.loss(self._next_batch())
            loss.total.backward()
        most = self._settings.gradient_norm or math.inf
        norm = torch.nn.utils.clip_grad_norm_(stage.trains.parameters(), most, foreach=True)
        self._require_finite("loss", loss.total.item() + norm.item())
        self._optimiser.step(self._learning_rate)
        self._averages.update(state.batches)
        for name, value in {"loss": loss.total, **loss.terms}.items():
            state.sums[name] = state.sums.get(name, 0.0) + value.item()
        state.summed_batches += 1
        state.batches += 1

    def _rate_factor(self) -> float:
        if self._settings.schedule == "linear":
            return linear_factor(self._stage_fraction(), self._settings.hold)
        return self._state.plateau.factor if self._settings.schedule == "plateau" else 1.0

    def _next_batch(self) -> Batch:
        """A function of the seed and the batch's number alone, which is what makes resuming exact."""
        train, settings, seed = self._data.train, self._settings, self._options.seed
        epoch, number = divmod(self._state.batches, self._epoch_batches)
        if self._order[0] != epoch:
            order = shuffled(np.arange(len(train)), derive(seed, _ORDER, epoch))
            self._order = epoch, torch.from_numpy(order).tensor_split(self._epoch_batches)
        indices = self._order[1][number]
        generator = torch.Generator().manual_seed(derive(seed, _BATCH, self._state.batches))
        canvases = augmented(
            self._data.training_canvases(indices.numpy()), settings.shift, settings.flip, generator
        )
        device = self._agent.device
        canvases = jittered(self._agent.sensor.normalise(canvases.to(device)), settings.jitter, generator)
        return Batch(canvases, train.labels[indices].to(device), generator, self._stage_fraction())

    def _review(self, stage: Stage, ends_stage: bool) -> None:
        """Validate, add a row to the metrics, move on to the next stage if it is time, and save."""
        state, began = self._state, self._seconds()
        self._agent.eval()
        row = {
            "stage": stage.name,
            "epoch": round(state.batches / self._epoch_batches, 3),
            "seconds": round(began, 2),
            "learning_rate": self._learning_rate,
            **{name: total / state.summed_batches for name, total in state.sums.items()},
        }
        self._averages.swap()
        state.metrics.append(row | self._validate(stage))
        state.sums, state.summed_batches = {}, 0
        if ends_stage or self._has_stalled():  # the averages then stay in place
            state.stage += 1
            state.plateau, state.validation_images = Plateau(), None
            self._begin_stage()
        else:
            self._averages.swap()
        self._save()
        if self._budget.seconds is not None:
            self._next_validation_at = self._seconds() + _TRAINING_PER_VALIDATION * (self._seconds() - began)

    def _has_stalled(self) -> bool:
        state, patience = self._state, self._settings.patience * self._epoch_batches
        return state.best_score is not None and 0 < patience <= state.batches - state.best_batches

    def _validate(self, stage: Stage) -> dict[str, object]:
        validation, state = self._data.validation, self._state
        if not validation:
            return {}
        agent = self._agent.with_policy(stage.validation_policy).eval()
        scorer = Scorer(agent, list(self._config.classes), self._config.stop.steps)
        cases = (
            Case(validation.canvases[index], label, derive(self._options.seed, _VALIDATION, index))
            for index, label in enumerate(validation.labels.tolist())
        )
        allowed = (
            math.inf if state.validation_images else VALIDATION_SHARE * (self._budget.seconds or math.inf)
        )
        for batch in scorer.batches(islice(cases, state.validation_images), _VALIDATION_BATCH):
            scorer.add(batch)
            if scorer.seconds * (1 + len(batch) / scorer.images) > allowed:
                break
        state.validation_images = scorer.images
        score = fmean(scorer.accuracy[stage.judged_steps]), -fmean(scorer.cross_entropy[stage.judged_steps])
        self._require_finite("validation loss", score[1])
        state.plateau = state.plateau.after(score[0])
        if stage is self._stages[-1] and (state.best_score is None or score > state.best_score):
            state.best_score, state.best_batches = score, state.batches
            self.collapse = scorer.collapse
            self._best_weights = {name: value.clone() for name, value in self._agent.state_dict().items()}
        return {
            "validation_images": scorer.images,
            "validation_accuracy": scorer.accuracy,
            "validation_cross_entropy": fmean(scorer.cross_entropy),
        }

    def _save(self) -> None:
        weights = dict(self._agent.state_dict())
        self._require_finite("weights", sum(value.double().sum().item() for value in weights.values()))
        self._saved_at = self._state.seconds = self._seconds()
        optimiser = self._optimiser.tensors()
        self._write(
            Checkpoint(
                self._options,
                self._config,
                self._data.digest,
                self._state,
                weights,
                self._best_weights,
                optimiser,
                self._averages.tensors,
            )
        )

    def _begin_stage(self) -> None:
        stage = self._stages[min(self._state.stage, len(self._stages) - 1)]
        self._optimiser = Optimiser(stage, self._settings)
        self._averages = Averages(stage.trains, self._settings.averaging)

    def _require_finite(self, what: str, value: float) -> None:
        if not math.isfinite(value):
            raise NextlookError(
                f"Training diverged: the {what} became NaN or infinite at batch {self._state.batches + 1}. "
                "The last good checkpoint is kept. Start again with a lower 'learning_rate' in --config."
            )

    def _seconds(self) -> float:
        return time.monotonic() - self._began

    def _spent(self) -> float:
        return self._budget.spent(self._seconds(), self._state.batches)

    def _stage_fraction(self) -> float:
        index = self._state.stage
        start = sum(stage.share for stage in self._stages[:index])
        end = 1.0 if index == len(self._stages) - 1 else start + self._stages[index].share
        return (self._spent() - start) / (end - start)

    def _describe(self, stage: Stage) -> str:
        text = f"{stage.name} stage, epoch {self._state.batches / self._epoch_batches:.1f}"
        if self._state.metrics and (accuracy := self._state.metrics[-1].get("validation_accuracy")):
            text += f", validation {accuracy[-1]:.1%}"
        return text
