"""The one trainer. It runs a method's study, stages and conclusion inside a budget.

Every rank of a run holds the same `RunState`, and decides by it and by one agreed clock. So all of them take
the same turns.
"""

import math
import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from statistics import fmean
from threading import Event
from typing import Any

import torch
from torch import Tensor

from nextlook.analysis.scoring import FEWEST_JUDGED, Scorer
from nextlook.core.seeds import derive
from nextlook.distributed import ALONE, Ranks
from nextlook.errors import NextlookError, UsageError, warn
from nextlook.methods.base import Method, Stage
from nextlook.methods.lessons import Allowance
from nextlook.model.classifier import Classifier
from nextlook.model.model import Model, classifier_of
from nextlook.progress import Show, quietly
from nextlook.sensors.backbone import BackboneSensor
from nextlook.training.batches import WEIGHTS, Batches, FeatureLessons, PixelLessons
from nextlook.training.callbacks import Callback
from nextlook.training.checkpoint import Checkpoint, RunState
from nextlook.training.ema import EMA
from nextlook.training.features import Encoding
from nextlook.training.gradients import Gradients
from nextlook.training.optimiser import Optimiser
from nextlook.training.origin import take_weights
from nextlook.training.precision import computing_in
from nextlook.training.prepare import Prepared
from nextlook.training.schedule import ENCODING_SHARE, VALIDATION_SHARE, Budget, Plateau, linear_factor
from nextlook.training.threads import Governor
from nextlook.training.validation import Validation

CHECKPOINT_SECONDS = 20.0

_FEWEST_UPDATES = 50
_TRAINING_PER_VALIDATION = 15  # under a budget in minutes, seconds of training for each one of validation


class _CutShortError(BaseException):
    """Ends a method's own pass after Ctrl-C."""


class Trainer:
    def __init__(
        self,
        data: Prepared,
        device: torch.device,
        save: Callable[[Checkpoint], None] = quietly,
        ranks: Ranks = ALONE,
        callbacks: Sequence[Callback] = (),
        say: Callable[[str], None] = quietly,
    ) -> None:
        request, earlier = data.request, data.request.origin.checkpoint
        self._data, self._recipe, self._validation = data, request.recipe, Validation(data)
        self._write, self._ranks, self._callbacks, self._say = save, ranks, callbacks, say
        self._agent = agent = data.config.build(
            request.own, derive(request.recipe.seed, WEIGHTS), data.backbone
        )
        with ranks.together(patient=True):
            if request.origin.config is None and agent.owns_backbone:
                agent.load_pretrained(request.backbone)
        began = time.monotonic()
        agent.to(device)
        if request.origin.weights:
            take_weights(agent, request.origin, data.config, request.own, data.backbone)
        self._settings, self._stages = agent.settings, checked_stages(agent)
        self._concludes = type(agent).conclude is not Method.conclude
        self._state = earlier.state if earlier else RunState()
        self._best_weights = earlier.best_weights if earlier else {}
        self._notes = dict(earlier.notes) if earlier else {}
        self._lessons = PixelLessons(data.train, agent, self._notes)
        self._batches = Batches(data, self._lessons, self._settings.batch_size)
        self._gradients: Gradients | None = None
        if self._stages:
            self._batches.check_sharing(ranks)
            self._begin_stage()
        if earlier:
            agent.load_state_dict(earlier.weights)
        if earlier and self._stages:
            self._optimiser.restore(earlier.optimiser)
            self._ema.restore(earlier.averages)
        self._began = began - self._state.seconds
        self._now = self._saved_at = self._next_validation_at = self._state.seconds
        self._learning_rate, self._interrupted, self._must_stop = 0.0, Event(), False
        self._kept_score: Scorer | None = None  # of the weights that are kept, if this process saw it
        self.warnings: list[str] = []  # about the finished model, on rank 0

    @property
    def _budget(self) -> Budget:
        minutes, epochs = self._recipe.budget
        if self._recipe.epochs is None and (enough := self._settings.enough_epochs):
            epochs = min(enough, epochs or enough)
        reserved = self._agent.concluding_share * self._concludes
        return Budget(minutes and minutes * 60, epochs and epochs * self._batches.per_epoch, reserved)

    @property
    def finished(self) -> bool:
        return self._state.has_finished(len(self._stages))

    @property
    def has_trained(self) -> bool:
        return self._state.batches > 0

    def run(self, show: Show, interrupted: Event) -> Model:
        """Train until the budget is spent or `interrupted` is set, and save."""
        self._interrupted, state, has_work = interrupted, self._state, not self.finished
        self._save()
        if isinstance(self._agent.sensor, BackboneSensor) and state.stage < len(self._stages):
            self._encode_in_turn(self._agent.sensor, show)
        if not (state.batches or state.has_studied or self._must_stop):
            self._study(show)
        self._train(show)
        if state.must_conclude and not self._must_stop:
            self._conclude(show)
        if not self.finished:
            self._share_weights()
            self._save()
        if self._best_weights:
            self._agent.load_state_dict(self._best_weights)
        self._gradients = None  # and with it, any hooks on the model's parameters
        self._agent.zero_grad()
        model = Model(self._data.config, self._agent, self._data.splits)
        if self.finished and has_work and self._stages and self._ranks.leads:
            self._judge(classifier_of(model))
        return model

    def _train(self, show: Show) -> None:
        # Threads change the rounding, and a budget in epochs promises the same weights each time.
        governor, state = (
            Governor(self._recipe.epochs is None and self._agent.device.type == "cpu"),
            self._state,
        )
        try:
            while state.stage < len(self._stages) and not self._must_stop:
                stage = self._stages[state.stage]
                with governor.batch():
                    self._train_batch(stage)
                self._agree()
                ends_stage = self._stage_fraction() >= 1
                is_due = state.batches % (self._batches.per_epoch * self._settings.validate_every) == 0
                if ends_stage or (
                    is_due and self._now >= self._next_validation_at and not self._agent.keeps_last
                ):
                    self._review(stage, ends_stage)
                elif self._now - self._saved_at >= CHECKPOINT_SECONDS:
                    self._save()
                show(self._describe(stage), self._spent())
        finally:
            governor.restore()

    def _study(self, show: Show) -> None:
        is_done, notes = self._own_pass(partial(self._agent.study, self._lessons), show)
        if is_done:
            self._notes.update(_checked_notes(notes or {}, self._agent, len(self._lessons)))
            self._state.has_studied, self._state.encoding_seconds = True, self._now
            self._state.must_conclude = not self._stages

    def _conclude(self, show: Show) -> None:
        """On the weights that are kept, which a last validation then scores."""
        agent, state = self._agent, self._state
        if self._best_weights:
            agent.load_state_dict(self._best_weights)
        validation = PixelLessons(self._data.validation, agent, {})
        if self._own_pass(partial(agent.conclude, validation, self._lessons), show)[0]:
            self._best_weights, state.best_score, state.must_conclude = {}, None, False
            if promise := self._data.promise:
                stop = self._data.config.stop.model_copy(update={"calibration": promise})
                self._data = replace(self._data, config=self._data.config.model_copy(update={"stop": stop}))
            if self._stages:
                self._record(self._stages[-1])
            else:
                state.metrics.append(row := {"stage": "study", "seconds": round(self._now, 2)})
                for callback in self._callbacks:
                    callback(dict(row))
            self._save()

    def _own_pass(self, work: Callable[[Allowance], Any], show: Show) -> tuple[bool, Any]:
        """Whether rank 0 got through it, and what it gave. Ctrl-C undoes it, for a resumed run to repeat."""

        def shown(description: str, fraction: float) -> None:
            if self._interrupted.is_set():
                raise _CutShortError
            show(description, fraction)

        before, seconds, outcome = self._weights(), self._budget.seconds, (False, None)
        allowance = Allowance(seconds, lambda: self._seconds() / (seconds or math.inf), shown, self._say)
        self._agent.eval()
        with self._ranks.together(patient=True):
            try:
                outcome = True, work(allowance) if self._ranks.leads else None
            except _CutShortError:
                self._agent.load_state_dict(before)
        self._agent.eval()
        self._share_weights()
        self._agree()
        return self._ranks.from_leader(outcome)

    def _encode_in_turn(self, sensor: BackboneSensor, show: Show) -> None:
        """Rank 0 finds how much the budget buys. The others then take the same, as a resumed run does."""
        ranks, state = self._ranks, self._state
        with ranks.together(patient=True):
            if ranks.leads:
                self._encode(sensor, show)
        if ranks.size > 1:
            decided = state.encoded, state.encoding_seconds, self._saved_at, self._seconds()
            state.encoded, state.encoding_seconds, self._saved_at, seconds = ranks.from_leader(decided)
            with ranks.together(patient=True):
                if state.encoded and not ranks.leads:
                    self._encode(sensor, show)
            self._share_weights()
            self._began = time.monotonic() - seconds
        self._agree()
        if not self._must_stop:
            self._batches.check_sharing(ranks)

    def _encode(self, sensor: BackboneSensor, show: Show) -> None:
        """Turn to cached features. A run that goes on takes those that it had, outside its budget."""
        data, state, began = self._data, self._state, self._seconds()
        images, positions = state.encoded or (len(data.train), self._recipe.cached_positions)
        allowed = math.inf if state.encoded else ENCODING_SHARE * (self._budget.seconds or math.inf)

        def spent() -> float:
            if self._seconds() - self._saved_at >= CHECKPOINT_SECONDS and not state.encoded:
                self._write_checkpoint()
            return 1.0 if self._interrupted.is_set() else self._seconds() / allowed

        encoding = Encoding(data, sensor, show)
        with encoding.claimed_store() as store:
            self._began += self._seconds() - began  # a wait for another run is not this one's time
            features = encoding.run(store, images, *encoding.positions(positions, allowed < math.inf), spent)
        if state.encoded:
            self._began += self._seconds() - began
        elif not self._interrupted.is_set():
            if not data.request.origin.trained:  # whose weights go with its own standardisation
                features.fit()
            state.encoded, state.encoding_seconds = features.cells.shape, self._seconds()
            if len(features) < images:
                warn(
                    f"The budget let the backbone encode only {len(features):,} of the {images:,} training "
                    "images. Raise --minutes, or train again: what is encoded stays in the cache."
                )
        lessons = FeatureLessons(data.train, self._agent, self._notes, features)
        self._batches = Batches(data, lessons, self._settings.batch_size, features.images)

    def _train_batch(self, stage: Stage) -> None:
        state = self._state
        if not stage.trains.training:
            self._agent.eval()
            stage.trains.train()
        self._learning_rate = self._settings.learning_rate * stage.rate * self._rate_factor()
        if self._gradients is None or self._gradients.stage is not stage:
            self._gradients = Gradients(stage, self._ranks)
        batch, share = self._batches.at(state.batches, self._stage_fraction(), self._ranks)
        with computing_in(self._recipe.precision, self._agent, self._agent.device):
            terms = self._gradients.compute(batch, share)
        most = self._settings.gradient_norm or math.inf
        norm = torch.nn.utils.clip_grad_norm_(stage.trains.parameters(), most, foreach=True)
        self._require_finite("loss", terms["loss"] + norm.item())
        self._optimiser.step(self._learning_rate)
        self._ema.update(state.batches - state.earlier_stages_batches)
        for name, value in terms.items():
            state.sums[name] = state.sums.get(name, 0.0) + value
        state.summed_batches += 1
        state.batches += 1

    def _rate_factor(self) -> float:
        if self._settings.schedule == "linear":
            return linear_factor(self._stage_fraction(), self._settings.hold)
        return self._state.plateau.factor if self._settings.schedule == "plateau" else 1.0

    def _review(self, stage: Stage, ends_stage: bool) -> None:
        """Validate, move on to the next stage if it is time, and save."""
        state, began = self._state, self._now
        awaits_conclusion = self._concludes and stage is self._stages[-1]
        self._ema.swap()
        is_called_off = False if awaits_conclusion and self._agent.keeps_last else self._record(stage)
        if is_called_off or ends_stage or self._has_stalled():  # the averages then stay in place
            state.stage, state.must_conclude = state.stage + 1, awaits_conclusion
            state.earlier_stages_batches = state.batches
            state.plateau, state.validation_images = Plateau(), None
            self._begin_stage()
        else:
            self._ema.swap()
        self._save()
        if self._budget.seconds is not None:
            self._next_validation_at = self._now + _TRAINING_PER_VALIDATION * (self._now - began)

    def _record(self, stage: Stage) -> bool:
        """Add a row to the metrics. True if a callback, which only rank 0 has, then ends the stage."""
        state = self._state
        row = {
            **({} if state.summed_batches else state.metrics[-1]),
            "stage": stage.name,
            "epoch": round(state.batches / self._batches.per_epoch, 3),
            "batches": state.batches,
            "seconds": round(self._now, 2),
            "learning_rate": self._learning_rate,
            "world_size": self._ranks.size,
            **dict(zip(("encoded_images", "cached_positions"), state.encoded or (), strict=False)),
            **{name: total / state.summed_batches for name, total in state.sums.items()},
        }
        self._agent.eval()
        self._share_weights()
        state.metrics.append(row := row | self._validate(stage))
        state.sums, state.summed_batches = {}, 0
        answers = [callback(deepcopy(row)) for callback in self._callbacks]
        return self._ranks.from_leader(any(answer is True for answer in answers))

    def _has_stalled(self) -> bool:
        state, patience = self._state, self._settings.patience * self._batches.per_epoch
        return state.best_score is not None and 0 < patience <= state.batches - state.best_batches

    def _validate(self, stage: Stage) -> dict[str, Any]:
        data, state, is_last = self._data, self._state, stage is self._stages[-1]
        if not data.validation:
            return {}
        scorer = self._validation.scored(
            Classifier(data.config, self._agent, data.splits, stage.validation_policy),
            state.validation_images,
            VALIDATION_SHARE * (self._budget.seconds or math.inf),
            FEWEST_JUDGED * is_last,
            self._ranks,
        )
        state.validation_images = scorer.images
        # No constant answer wins a balanced accuracy.
        accuracy = scorer.balanced_accuracy if self._settings.balance else scorer.accuracy
        score = fmean(accuracy[stage.judged_steps]), -fmean(scorer.cross_entropy[stage.judged_steps])
        self._require_finite("validation loss", score[1])
        state.plateau = state.plateau.after(score[0])
        if is_last and (state.best_score is None or score > state.best_score):
            state.best_score, state.best_batches, self._kept_score = score, state.batches, scorer
            self._best_weights = {} if self._agent.keeps_last else self._weights()
        return {
            "validation_images": scorer.images,
            "validation_accuracy": scorer.accuracy,
            "validation_balanced_accuracy": scorer.balanced_accuracy,
            "validation_cross_entropy": fmean(scorer.cross_entropy),
        }

    def _judge(self, classifier: Classifier) -> None:
        state, budget, scorer = self._state, self._budget, self._kept_score
        if budget.seconds and state.batches < min(_FEWEST_UPDATES, budget.batches or math.inf):
            self.warnings.append(
                f"The budget bought only {state.batches} update(s), so the model is barely trained. "
                "Raise --minutes, or stop other programs that use the cores."
            )
        if scorer is None and self._data.validation:  # the best weights are from before the run was resumed
            scorer = self._validation.scored(classifier, state.metrics[-1]["validation_images"])
        tries = 1 if self._agent.keeps_last else len(state.metrics)
        self.warnings += filter(None, [self._validation.doubt(classifier, scorer, tries)])

    def _weights(self) -> dict[str, Tensor]:
        return {name: value.clone() for name, value in self._agent.state_dict().items()}

    def _agree(self) -> None:
        """Set the clock to the latest rank's, and stop all if one was interrupted."""
        self._now, interrupts = self._ranks.largest(self._seconds(), self._interrupted.is_set())
        self._must_stop = interrupts > 0

    def _share_weights(self) -> None:
        """Each rank's normalisation statistics have followed its own part of the latest batch."""
        self._ranks.copy_from_leader(self._agent.state_dict().values())

    def _save(self) -> None:
        with self._ranks.together():
            if self._ranks.leads:
                self._write_checkpoint()
        self._agree()
        self._saved_at = self._now

    def _write_checkpoint(self) -> None:
        data, weights = self._data, dict(self._agent.state_dict())
        self._require_finite(
            "weights", 0 if all(each.isfinite().all() for each in weights.values()) else math.nan
        )
        self._saved_at = self._state.seconds = self._seconds()
        optimiser, averages = (self._optimiser.tensors(), self._ema.tensors) if self._stages else ({}, {})
        tensors = weights, self._best_weights, optimiser, averages, self._notes
        self._write(
            Checkpoint(
                self._recipe, data.config, data.digest, self._state, *tensors, data.request.origin.splits
            )
        )

    def _begin_stage(self) -> None:
        stage = self._stages[min(self._state.stage, len(self._stages) - 1)]
        self._optimiser = Optimiser(stage, self._settings)
        self._ema = EMA(stage.trains, self._settings.averaging)

    def _require_finite(self, what: str, value: float) -> None:
        if not math.isfinite(value):
            raise NextlookError(
                f"Training diverged: the {what} became NaN or infinite at batch {self._state.batches + 1}. "
                "The last good checkpoint is kept. Start again with a lower 'learning_rate' in --config."
            )

    def _seconds(self) -> float:
        """By this rank's own clock. What all ranks must do together goes by `_now`."""
        return time.monotonic() - self._began

    def _spent(self) -> float:
        return self._budget.spent(self._now, self._state.batches, self._state.encoding_seconds)

    def _stage_fraction(self) -> float:
        index = self._state.stage
        start = sum(stage.share for stage in self._stages[:index])
        end = 1.0 if index == len(self._stages) - 1 else start + self._stages[index].share
        return (self._spent() - start) / (end - start)

    def _describe(self, stage: Stage) -> str:
        text = f"{stage.name} stage, epoch {self._state.batches / self._batches.per_epoch:.1f}"
        if self._state.metrics and (accuracy := self._state.metrics[-1].get("validation_accuracy")):
            images = self._state.metrics[-1].get("validation_images", self._state.validation_images)
            text += f", validation {round(accuracy[-1] * images):,} of {images:,} right"
        return text


def checked_stages(method: Method) -> list[Stage]:
    """A method may be a user's own."""
    stages, name = method.stages(), type(method).__name__
    if (
        not isinstance(stages, list | tuple)
        or not (stages or type(method).study is not Method.study)
        or not all(isinstance(each, Stage) for each in stages)
    ):
        raise UsageError(f"{name}.stages must give a list of at least one `parts.Stage`.")
    shares = [stage.share for stage in stages[:-1]]
    if sum(shares) >= 1 or min(shares, default=1) <= 0:
        raise UsageError(
            f"The `share`s of {name}'s stages before the last must be above 0, and add up to less than 1."
        )
    for stage in stages:
        if not (trained := {*stage.trains.parameters()}) or not trained <= {*method.parameters()}:
            raise UsageError(
                f"The stage '{stage.name}' must train parameters, all of which `{name}.build` put on `self`."
            )
    return list(stages)


def _checked_notes(notes: dict[str, Tensor], method: Method, scenes: int) -> dict[str, Tensor]:
    for name, rows in notes.items():
        if not isinstance(rows, Tensor) or rows.shape[:1] != (scenes,):
            raise UsageError(
                f"{type(method).__name__}.study must give tensors with a row for each of the {scenes:,} "
                f"scenes, and '{name}' is not one."
            )
    return {name: rows.detach().cpu() for name, rows in notes.items()}
