"""The one trainer. It runs a method's stages inside a budget, and keeps the last stage's best weights.

Every rank of a run holds the same `RunState`, and decides by it and by one agreed clock. So all of them take
the same turns.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from statistics import fmean
from threading import Event
from typing import Any

import torch
from scipy.special import entr

from nextlook.analysis import doubts
from nextlook.analysis.scoring import Scorer
from nextlook.core.options import EpisodeOptions
from nextlook.core.seeds import derive
from nextlook.distributed import ALONE, Ranks
from nextlook.errors import NextlookError, UsageError, warn
from nextlook.methods.base import Method, Stage
from nextlook.model.classifier import Case, Classifier
from nextlook.model.model import Model, classifier_of
from nextlook.progress import Show
from nextlook.sensors.backbone import BackboneSensor
from nextlook.training.batches import VALIDATION, WEIGHTS, Batches, FeatureBatches, PixelBatches
from nextlook.training.callbacks import Callback
from nextlook.training.checkpoint import Checkpoint, RunState
from nextlook.training.ema import EMA
from nextlook.training.features import Encoding
from nextlook.training.gradients import Gradients
from nextlook.training.optimiser import Optimiser
from nextlook.training.options import Options
from nextlook.training.origin import take_weights
from nextlook.training.precision import computing_in
from nextlook.training.prepare import Prepared
from nextlook.training.schedule import ENCODING_SHARE, VALIDATION_SHARE, Budget, Plateau, linear_factor
from nextlook.training.threads import Governor

CHECKPOINT_SECONDS = 20.0

_ADVICE = "Raise --minutes, add images or, if the evidence is small, use --method zoom."
_VALIDATION_BATCH = 128
_FEWEST_UPDATES = 50
_FEWEST_TO_ADVISE = 32  # validation images, to tell a model from chance
_TRAINING_PER_VALIDATION = 15  # under a budget in minutes, seconds of training for each one of validation
# With a backbone, or off a grid:
_CACHED_POSITIONS = 12  # of every image, before any gets more
_SLOW_VALIDATION_BATCH, _SLOW_VALIDATION_IMAGES = 8, 256


class Trainer:
    def __init__(
        self,
        data: Prepared,
        options: Options,
        device: torch.device,
        earlier: Checkpoint | None,
        save: Callable[[Checkpoint], None],
        ranks: Ranks = ALONE,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        began = time.monotonic()
        self._options = options
        self._write = save
        self._ranks, self._callbacks = ranks, callbacks
        self._config = data.config
        if earlier:  # whose backbone may have moved
            self._config = earlier.config.model_copy(update={"backbone": data.config.backbone})
        self._data = data = replace(data, config=self._config)
        self._agent = self._config.build(data.own, derive(options.seed, WEIGHTS), data.backbone).to(device)
        if data.origin.weights:
            take_weights(self._agent, data.origin, self._config, data.own, data.backbone)
        self._settings, self._stages = self._agent.settings, checked_stages(self._agent)
        self._batches: Batches = PixelBatches(data, self._agent, options.seed, self._settings)
        self._batches.check_sharing(ranks)
        self._gradients: Gradients | None = None
        self._state = earlier.state if earlier else RunState()
        self._best_weights = earlier.best_weights if earlier else {}
        self._begin_stage()
        self._learning_rate = 0.0
        self.warning: str | None = None  # about the best weights, if they are of this run
        if earlier:
            self._agent.load_state_dict(earlier.weights)
            self._optimiser.restore(earlier.optimiser)
            self._ema.restore(earlier.averages)
        self._began = began - self._state.seconds
        self._now = self._saved_at = self._next_validation_at = self._state.seconds
        self._interrupted = Event()
        self._must_stop = False

    @property
    def _budget(self) -> Budget:
        minutes, epochs = self._options.budget
        if self._options.epochs is None and (enough := self._settings.enough_epochs):
            epochs = min(enough, epochs or enough)
        return Budget(minutes and minutes * 60, epochs and epochs * self._batches.per_epoch)

    @property
    def finished(self) -> bool:
        return self._state.stage == len(self._stages)

    @property
    def has_trained(self) -> bool:
        return self._state.batches > 0

    def run(self, show: Show, interrupted: Event) -> Model:
        """Train until the budget is spent or `interrupted` is set, and save."""
        self._interrupted, has_work = interrupted, not self.finished
        self._save()
        if isinstance(self._agent.sensor, BackboneSensor) and has_work:
            self._encode_in_turn(self._agent.sensor, show)
        self._train(show)
        if not self.finished:
            self._share_weights()
            self._save()
        if self._best_weights:
            self._agent.load_state_dict(self._best_weights)
        self._gradients = None  # and with it, any hooks on the model's parameters
        self._agent.zero_grad()
        model = Model(self._config, self._agent, self._data.splits)
        if self.finished and has_work and self._ranks.leads and not self.warning:
            self.warning = self._against_random_places(classifier_of(model))
        if (
            self.finished
            and has_work
            and self._ranks.leads
            and self._budget.seconds
            and self._state.batches < min(_FEWEST_UPDATES, self._budget.batches or math.inf)
        ):
            warn(
                f"The budget bought only {self._state.batches} update(s), so the model is barely trained. "
                "Raise --minutes, or stop other programs that use the cores."
            )
        return model

    def _train(self, show: Show) -> None:
        # Threads change the rounding, and a budget in epochs promises the same weights each time.
        governor = Governor(self._options.epochs is None and self._agent.device.type == "cpu")
        try:
            while not self.finished and not self._must_stop:
                stage = self._stages[self._state.stage]
                with governor.batch():
                    self._train_batch(stage)
                self._agree()
                ends_stage = self._stage_fraction() >= 1
                is_due = self._state.batches % (self._batches.per_epoch * self._settings.validate_every) == 0
                if ends_stage or (is_due and self._now >= self._next_validation_at):
                    self._review(stage, ends_stage)
                elif self._now - self._saved_at >= CHECKPOINT_SECONDS:
                    self._save()
                show(self._describe(stage), self._spent())
        finally:
            governor.restore()

    def _agree(self) -> None:
        """Set the clock to the latest rank's, and stop all if one was interrupted."""
        self._now, interrupts = self._ranks.largest(self._seconds(), self._interrupted.is_set())
        self._must_stop = interrupts > 0

    def _share_weights(self) -> None:
        """Each rank's normalisation statistics have followed its own part of the latest batch."""
        self._ranks.copy_from_leader(self._agent.state_dict().values())

    def _encode_in_turn(self, sensor: BackboneSensor, show: Show) -> None:
        """Rank 0 finds how much the budget buys. The others then take the same, as a resumed run does."""
        ranks, state = self._ranks, self._state
        with ranks.together(patient=True):
            if ranks.leads:
                self._encode(sensor, show, self._interrupted)
        if ranks.size > 1:
            decided = state.encoded, state.encoding_seconds, self._saved_at, self._seconds()
            state.encoded, state.encoding_seconds, self._saved_at, seconds = ranks.from_leader(decided)
            with ranks.together(patient=True):
                if state.encoded and not ranks.leads:
                    self._encode(sensor, show, self._interrupted)
            self._share_weights()
            self._began = time.monotonic() - seconds
        self._agree()
        if not self._must_stop:
            self._batches.check_sharing(ranks)

    def _encode(self, sensor: BackboneSensor, show: Show, interrupted: Event) -> None:
        """Turn to cached features. A run that goes on takes those that it had, outside its budget."""
        state, options, began = self._state, self._options, self._seconds()
        images, positions = state.encoded or (len(self._data.train), options.cached_positions)
        allowed = math.inf if state.encoded else ENCODING_SHARE * (self._budget.seconds or math.inf)
        fewest = min(sensor.geometry.positions, positions or max(_CACHED_POSITIONS, self._agent.steps))
        most = fewest if positions or allowed == math.inf else min(sensor.geometry.positions, 5 * fewest)

        def spent() -> float:
            if self._seconds() - self._saved_at >= CHECKPOINT_SECONDS and not state.encoded:
                self._write_checkpoint()
            return 1.0 if interrupted.is_set() else self._seconds() / allowed

        encoding = Encoding(self._data, sensor, options.seed, show)
        with encoding.claimed_store() as store:
            self._began += self._seconds() - began  # a wait for another run is not this one's time
            features = encoding.run(store, images, fewest, most, spent)
        if state.encoded:
            self._began += self._seconds() - began
        elif not interrupted.is_set():
            if not self._data.origin.splits:  # a trained model's weights go with its own standardisation
                features.fit()
            state.encoded, state.encoding_seconds = features.cells.shape, self._seconds()
            if len(features) < images:
                warn(
                    f"The budget let the backbone encode only {len(features):,} of the {images:,} training "
                    "images. Raise --minutes, or train again: what is encoded stays in the cache."
                )
        self._batches = FeatureBatches(self._data, self._agent, options.seed, self._settings, features)

    def _train_batch(self, stage: Stage) -> None:
        state = self._state
        if not stage.trains.training:
            self._agent.eval()
            stage.trains.train()
        self._learning_rate = self._settings.learning_rate * stage.rate * self._rate_factor()
        if self._gradients is None or self._gradients.stage is not stage:
            self._gradients = Gradients(stage, self._ranks)
        batch, share = self._batches.at(state.batches, self._stage_fraction(), self._ranks)
        with computing_in(self._options.precision, self._agent, self._agent.device):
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
        """Validate, add a row to the metrics, move on to the next stage if it is time, and save."""
        state, began = self._state, self._now
        self._agent.eval()
        row = {
            "stage": stage.name,
            "epoch": round(state.batches / self._batches.per_epoch, 3),
            "batches": state.batches,
            "seconds": round(began, 2),
            "learning_rate": self._learning_rate,
            "world_size": self._ranks.size,
            **(
                dict(zip(("encoded_images", "cached_positions"), state.encoded, strict=True))
                if state.encoded
                else {}
            ),
            **{name: total / state.summed_batches for name, total in state.sums.items()},
        }
        self._ema.swap()
        self._share_weights()
        state.metrics.append(row | self._validate(stage))
        state.sums, state.summed_batches = {}, 0
        if (
            self._is_called_off(state.metrics[-1]) or ends_stage or self._has_stalled()
        ):  # the averages then stay in place
            state.stage += 1
            state.earlier_stages_batches = state.batches
            state.plateau, state.validation_images = Plateau(), None
            self._begin_stage()
        else:
            self._ema.swap()
        self._save()
        if self._budget.seconds is not None:
            self._next_validation_at = self._now + _TRAINING_PER_VALIDATION * (self._now - began)

    def _is_called_off(self, row: dict[str, Any]) -> bool:
        """Only rank 0 has callbacks."""
        return self._ranks.from_leader(any([callback(deepcopy(row)) is True for callback in self._callbacks]))  # noqa: C419

    def _has_stalled(self) -> bool:
        state, patience = self._state, self._settings.patience * self._batches.per_epoch
        return state.best_score is not None and 0 < patience <= state.batches - state.best_batches

    def _validate(self, stage: Stage) -> dict[str, object]:
        validation, state, ranks = self._data.validation, self._state, self._ranks
        if not validation:
            return {}
        classifier = Classifier(self._config, self._agent, self._data.splits, stage.validation_policy)
        scorer = Scorer(classifier)
        allowed = (
            math.inf if state.validation_images else VALIDATION_SHARE * (self._budget.seconds or math.inf)
        )
        is_slow = classifier.is_slow
        cases = self._validation_cases(
            state.validation_images or (_SLOW_VALIDATION_IMAGES if is_slow else None)
        )
        batch_size, scored = ranks.size * (_SLOW_VALIDATION_BATCH if is_slow else _VALIDATION_BATCH), 0
        fewest = _FEWEST_TO_ADVISE if self._agent.advice and stage is self._stages[-1] else 0
        # The ranks share out each batch, so wherever they stop, they have scored the first few images once.
        for batch in classifier.batches(cases, batch_size):
            if own := batch[ranks.rank :: ranks.size]:
                scorer.add(own)
            scored += len(batch)
            if ranks.largest(scorer.seconds)[0] * (1 + len(batch) / scored) > allowed and scored >= fewest:
                break
        scorer.pool(ranks.gathered(scorer.totals))
        state.validation_images = scorer.images
        # No constant answer wins a balanced accuracy. The first release's runs go on by the plain one.
        accuracy = scorer.balanced_accuracy if self._settings.balance else scorer.accuracy
        score = fmean(accuracy[stage.judged_steps]), -fmean(scorer.cross_entropy[stage.judged_steps])
        self._require_finite("validation loss", score[1])
        state.plateau = state.plateau.after(score[0])
        if stage is self._stages[-1] and (state.best_score is None or score > state.best_score):
            state.best_score, state.best_batches = score, state.batches
            self.warning = self._learned_nothing(scorer) or scorer.collapse
            self._best_weights = {name: value.clone() for name, value in self._agent.state_dict().items()}
        return {
            "validation_images": scorer.images,
            "validation_accuracy": scorer.accuracy,
            "validation_balanced_accuracy": scorer.balanced_accuracy,
            "validation_cross_entropy": fmean(scorer.cross_entropy),
        }

    def _validation_cases(self, most: int | None) -> Iterator[Case]:
        validation = self._data.validation
        for index, label in enumerate(validation.labels[:most].tolist()):
            yield Case(validation.canvases[index], label, derive(self._options.seed, VALIDATION, index))

    def _learned_nothing(self, scorer: Scorer) -> str | None:
        classes, fewest = [*self._config.classes], 0 if self._agent.advice else doubts.FEWEST_JUDGED
        if not (doubt := doubts.of_answers(*scorer.by_class, classes, "validation images", fewest)):
            return None
        entropy = entr(scorer.by_class[1] / scorer.images).sum()
        if scorer.cross_entropy[-1] < 0.8 * entropy:
            return f"{doubt} Its probabilities do tell the classes apart, which `calibrate --recall` can use."
        return f"Training found no evidence. {doubt} {self._agent.advice or _ADVICE}"

    def _against_random_places(self, classifier: Classifier) -> str | None:
        """On no more images than a validation has time for."""
        race, images = doubts.Race(classifier), self._state.metrics[-1].get("validation_images", 0)
        for batch in classifier.batches(self._validation_cases(min(race.wanted, images))):
            own = classifier.play(batch, EpisodeOptions(stop_early=False))
            for case, *pair in zip(batch, own, race.play(batch), strict=True):
                race.count(case.label, *pair)
        return race.doubt

    def _save(self) -> None:
        with self._ranks.together():
            if self._ranks.leads:
                self._write_checkpoint()
        self._agree()
        self._saved_at = self._now

    def _write_checkpoint(self) -> None:
        weights = dict(self._agent.state_dict())
        self._require_finite(
            "weights", 0 if all(value.isfinite().all() for value in weights.values()) else math.nan
        )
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
                self._ema.tensors,
                self._data.origin.splits,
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
            text += f", validation {accuracy[-1]:.1%}"
        return text


def checked_stages(method: Method) -> list[Stage]:
    """A method may be a user's own."""
    stages, name = method.stages(), type(method).__name__
    if (
        not isinstance(stages, list | tuple)
        or not stages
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
