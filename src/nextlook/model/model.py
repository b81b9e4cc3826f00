"""A trained model."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nextlook.core.boxes import Box
from nextlook.core.episode import Episode, Read
from nextlook.core.interfaces import First, Policy
from nextlook.core.options import USUAL_OPTIONS, EpisodeOptions, takes_options
from nextlook.core.seeds import COMMAND_SEED, given_or_drawn
from nextlook.core.trace import Trace
from nextlook.data.splitting import SplitRecord
from nextlook.devices import find_device
from nextlook.errors import UnreadableImageError, UsageError, warn
from nextlook.files import claimed
from nextlook.methods.base import Method
from nextlook.methods.registry import MethodSource, find_method
from nextlook.model import storage
from nextlook.model.backbone import needed_backbone
from nextlook.model.classifier import Classifier
from nextlook.model.config import ModelConfig, OwnCode
from nextlook.model.finds import Finds
from nextlook.model.identity import Identity
from nextlook.model.prediction import Prediction
from nextlook.model.saved_episode import Opening, read_episode, write_episode
from nextlook.model.storage import model_folder
from nextlook.nn.backbone import Source
from nextlook.portable.scales import scaled_size
from nextlook.progress import Show, quietly
from nextlook.remote.urls import name_of_place
from nextlook.scenes.conversions import Tally
from nextlook.scenes.images import as_pixels, open_scene
from nextlook.sensors.patch import PatchSensor

if TYPE_CHECKING:
    from nextlook.model.live_finding import FindEpisode

PolicyMaker = Callable[[Any], Policy]  # from the model's space


class Model:
    """Classifies scenes from glimpses. `nextlook.train` and `nextlook.load` make it.

    >>> model
    Model(method='gain', classes=2, steps=3)
    >>> model.classes
    ['dark', 'light']
    """

    def __init__(
        self, config: ModelConfig, agent: Method, parts: SplitRecord, policy: Policy | None = None
    ) -> None:
        identity = None if policy is None else Identity.of(policy)
        self._classifier = Classifier(config, agent.eval(), parts, policy, identity)

    def __repr__(self) -> str:
        return f"Model(method={self.method!r}, classes={len(self.classes)}, steps={self.steps})"

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of a trace's probabilities."""
        return self._classifier.classes

    @property
    def method(self) -> str:
        """A built-in method's name, or that of your own class."""
        return self._classifier.config.method

    @property
    def steps(self) -> int:
        """The most glimpses that an episode takes."""
        return self._classifier.steps

    @property
    def calibrated(self) -> bool:
        """Whether it came from `nextlook.calibrate`, or has a threshold for anomalies."""
        return self._classifier.calibration is not None

    @takes_options
    def look(
        self,
        image: Any,
        *,
        seed: int | None = None,
        stop_at: float | None = None,
        first: First | None = None,
        interpolate: bool = False,
        completions: int = 0,
        steps: int | None = None,
        min_gain: float | None = None,
        stop_early: bool = True,
        read_cost: float | None = None,
        travel_cost: float | None = None,
        forbidden: Iterable[Box] = (),
        pixel_size: float | None = None,
        options: EpisodeOptions | None = None,
    ) -> Trace:
        """Classify one image from glimpses. A calibrated model stops as early as its rule allows.

        A scene that is nothing like the training scenes gets no label, and the trace's `held` says why.

        Args:
            image: A path, a PIL image, an H×W[×C] array or a [C×]H×W tensor, of any size. Of a tiled
                file, only the tiles that the glimpses touch are read.
            seed: Fixes the first position and the policy's samples. If left out, one is drawn and recorded.
            completions: Keep this many of the scenes imagined at each step, where the method has any.
            options: How to read, and when to stop. The other arguments are its fields, and override them.

        >>> model.look(images[0], seed=0, steps=2).probabilities.shape
        (2, 2)
        """
        if completions < 0:
            raise UsageError(f"The number of completions must be 0 or more, not {completions}.")
        name = _path_of(image)
        try:
            trace, remarks = self._look(image, seed, options or USUAL_OPTIONS, completions)
        except UnreadableImageError as error:
            if name is not None:
                raise UnreadableImageError(f"{name}: {error}") from None
            raise
        if remarks:
            Tally().note(name or "The image", remarks, at_once=True)
        return trace

    @takes_options
    def predict(
        self,
        image: Any,
        *,
        seed: int | None = COMMAND_SEED,
        pixel_size: float | None = None,
        options: EpisodeOptions | None = None,
    ) -> Prediction:
        """As `look`, for batches and services. It neither warns nor raises for an image: the answer says it.

        >>> model.predict("missing.png").error
        'There is no such file. Check the path.'
        """
        try:
            trace, remarks = self._look(image, seed, options or USUAL_OPTIONS)
        except UnreadableImageError as error:
            return Prediction(path=_path_of(image), error=str(error))
        return Prediction.of(trace, _path_of(image), remarks)

    @property
    def findable(self) -> list[str]:
        """The classes whose objects `find` reports: those that a `zoom` model had boxes of, or "anomaly"."""
        from nextlook.model.anomalies import finds_anomalies
        from nextlook.model.finder import findable

        return self.classes[1:] if finds_anomalies(self._classifier) else findable(self._classifier)

    @takes_options
    def find(
        self,
        image: Any,
        *,
        scan: bool = False,
        seed: int | None = COMMAND_SEED,
        max_reads: int | None = None,
        min_gain: float | None = None,
        read_cost: float | None = None,
        travel_cost: float | None = None,
        forbidden: Iterable[Box] = (),
        pixel_size: float | None = None,
        options: EpisodeOptions | None = None,
        progress: Show | None = None,
    ) -> Finds:
        """Find and count the objects in a scene of any size. As in `predict`, the answer says any error.

        Args:
            image: As in `look`.
            scan: Read every pixel, with the same reader.
            seed: Fixes the random reads.
            max_reads: The most patches to read, beside the overview. By default, as many as it takes.
            min_gain: Read only where so many objects are expected per `read_cost`. By default, 0.01 a read.
            options: Of these, the costs, `forbidden` and `pixel_size` apply too.
            progress: Called now and then, with a few words and the fraction done.
        """
        from nextlook.model.anomalies import anomalies_in, finds_anomalies
        from nextlook.model.finder import finder_of

        classifier, path = self._classifier, _path_of(image)
        search = (
            partial(anomalies_in, classifier) if finds_anomalies(classifier) else finder_of(classifier).find
        )
        try:
            scene = open_scene(image, self._classifier.config.decoding)
            seed, options, show = given_or_drawn(seed), options or USUAL_OPTIONS, progress or quietly
            finds = search(scene, seed, options, scan=scan, max_reads=max_reads, show=show)
        except UnreadableImageError as error:
            return Finds(path=path, error=str(error))
        is_counted = scene.fetched or scene.traffic
        fetched = Path(path).stat().st_size if path and not is_counted else finds.bytes_fetched
        return finds.model_copy(update={"path": path, "bytes_fetched": fetched})

    @takes_options
    def start(
        self,
        height: int,
        width: int,
        *,
        seed: int | None = None,
        stop_at: float | None = None,
        first: First | None = None,
        interpolate: bool = False,
        steps: int | None = None,
        min_gain: float | None = None,
        stop_early: bool = True,
        read_cost: float | None = None,
        travel_cost: float | None = None,
        forbidden: Iterable[Box] = (),
        pixel_size: float | None = None,
        options: EpisodeOptions | None = None,
    ) -> Episode:
        """Begin an episode on a scene of this size, which the caller reads box by box.

        The options are those of `look`, and `Episode` has an example.
        """
        size, options = _size_of(height, width), self._classifier.resolved(options or USUAL_OPTIONS)
        return self._episode(Opening(size=size, seed=given_or_drawn(seed), terms=options))

    @takes_options
    def start_finding(
        self,
        height: int,
        width: int,
        *,
        scan: bool = False,
        seed: int | None = COMMAND_SEED,
        max_reads: int | None = None,
        min_gain: float | None = None,
        read_cost: float | None = None,
        travel_cost: float | None = None,
        forbidden: Iterable[Box] = (),
        pixel_size: float | None = None,
        options: EpisodeOptions | None = None,
    ) -> "FindEpisode":
        """Begin a `find` in a scene of this size, which the caller reads box by box."""
        from nextlook.model.finder import Quest, finder_of
        from nextlook.model.live_finding import FindEpisode

        finder, size = finder_of(self._classifier), _size_of(height, width)
        quest = Quest(finder, size, None, given_or_drawn(seed), options or USUAL_OPTIONS, scan, max_reads)
        return FindEpisode(quest, partial(as_pixels, decoding=self._classifier.config.decoding))

    def resume(self, path: str | os.PathLike[str]) -> Episode:
        """Go on with an episode that this model began, from the file that `Episode.save` wrote.

        >>> episode = model.start(12, 16)
        >>> episode.observe(box := episode.next(), images[0][box.slices])
        >>> episode.save("slide.episode")
        >>> model.resume("slide.episode").next() == episode.next()
        True
        """
        digests = self._classifier.digests()
        digest, opening, reads = read_episode(Path(path))
        if digest not in digests:
            raise UsageError(
                f"The episode in {path} began with other weights, policy or calibration. "
                "Resume it with the model that began it."
            )
        space, factor = (
            self._classifier.space,
            self._classifier.magnified(opening.size, opening.terms.pixel_size).factor,
        )
        size, positions = (
            np.array(scaled_size(opening.size, factor)),
            [np.array(read.position) for read in reads],
        )
        if not all(len(each) == space.axes and space.contains(each, size) for each in positions):
            raise UsageError(f"The episode in {path} is damaged. Start a new one.")
        if not digests[digest]:
            warn(f"Cannot tell whether {path} began with this very policy, so the episode has no guarantee.")
            reads = [replace(read, departures=(*read.departures, "policy")) for read in reads]
        episode = self._episode(opening)
        for read in reads:
            if not episode.done:  # on another machine, rounding may carry a probability over a threshold
                episode._replay(read)
        return episode

    def with_policy(self, policy: PolicyMaker) -> "Model":
        """The same classifier, led by a policy of your own: a class, or a function of the model's space.

        The new model is not calibrated. Saving it keeps the trained policy, so pass yours again to `load`.

        A calibration or a saved episode holds for one policy, which is known by its class's name and its
        data: numbers, strings, arrays, tensors, layers, named functions, and lists, dicts, sets and
        dataclasses of those. If it holds anything else, such as a lambda or a random generator, no episode is
        guaranteed, and `calibrate` and `resume` warn. The same goes for a calibration or an episode from
        version 1 of this identity, if the policy holds more than numbers, strings, lists of those and
        tensors. Calibrate such a model again.

        `nextlook.parts.Policy` has an example.
        """
        return _led_by(self._classifier.with_calibration(None), policy)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model to a folder. A model already there is replaced whole, or not at all."""
        folder, classifier = Path(folder), self._classifier
        storage.refuse_foreign_files(folder)
        with claimed(folder):
            storage.write_model(folder, classifier.config, classifier.method.state_dict(), classifier.splits)
        if classifier.leader is not None:
            name = type(classifier.leader).__name__
            warn(
                f"{name} is not saved: the model in {folder} has the policy that it was trained with. "
                f"To look as this one does, use `nextlook.load(folder, policy={name})`."
            )

    def _look(
        self, image: Any, seed: int | None, options: EpisodeOptions, completions: int = 0
    ) -> tuple[Trace, frozenset[str]]:
        classifier = self._classifier
        scene = open_scene(image, classifier.config.decoding)
        return classifier.look(scene, given_or_drawn(seed), options, completions), classifier.remarks(
            scene, options
        )

    def _episode(self, opening: Opening) -> Episode:
        def write(path: Path, reads: list[Read]) -> None:
            write_episode(path, next(iter(self._classifier.digests())), opening, reads)

        magnification = self._classifier.magnified(opening.size, opening.terms.pixel_size)
        if magnification.remark:
            warn(f"This scene is of another magnification: {magnification.remark}.")
        loop = self._classifier.scaled_loop([opening.size], [opening.seed], opening.terms, magnification)
        pixels_of = partial(as_pixels, decoding=self._classifier.config.decoding)
        return Episode(loop, opening.size, scaled_size(opening.size, magnification.factor), pixels_of, write)


def _size_of(height: int, width: int) -> tuple[int, int]:
    if not all(isinstance(side, Integral) and 0 < side < 2**31 for side in (height, width)):
        raise UsageError(f"A scene's sides must be positive whole numbers, not {height}×{width}.")
    return int(height), int(width)


def _path_of(image: Any) -> str | None:
    return name_of_place(image) if isinstance(image, str | os.PathLike) else None


def classifier_of(model: Model) -> Classifier:
    """The one way in for the rest of the package."""
    if not isinstance(model, Model):
        raise UsageError(f"Pass a model, not {type(model).__name__}. `nextlook.load` opens a saved one.")
    return model._classifier


def model_of(classifier: Classifier) -> Model:
    model = Model(classifier.config, classifier.method, classifier.splits)
    model._classifier = classifier  # with its policy's identity as it was before any episode
    return model


def _led_by(classifier: Classifier, maker: PolicyMaker) -> Model:
    policy = maker(classifier.space) if callable(maker) and not isinstance(maker, Policy) else None
    if not isinstance(policy, Policy):
        raise UsageError(
            "Pass a subclass of `nextlook.parts.Policy`, or a function that makes one from a geometry."
        )
    return model_of(replace(classifier, leader=policy, identity=Identity.of(policy)))


def load(
    folder: str | os.PathLike[str],
    *,
    device: str = "cpu",
    backbone: Source | None = None,
    policy: PolicyMaker | None = None,
    sensor: type[PatchSensor] | None = None,
    method: MethodSource | None = None,
    precision: str | None = None,
) -> Model:
    """Open the folder that `train` or `Model.save` wrote. No code in it is run.

    Args:
        folder: The model's, or a name on the Hugging Face Hub such as "owner/name".
        device: A torch device.
        backbone: The torch module that it was trained with, or the new place of its pretrained backbone.
        policy: One of your own, to lead in place of the trained one. See `Model.with_policy`.
        sensor: The class of your own that it was trained with.
        method: The method of your own that it was trained with: a class, "FILE.py:NAME" or "module:NAME".
        precision: "int8" or "bfloat16" makes a backbone faster, and its features less exact. By default
            it is "float32", but `find` takes int8 on an x86 CPU, if training found that to be as good.

    >>> model.save("runs/corners")
    >>> nextlook.load("runs/corners").look(images[0], seed=0).boxes == model.look(images[0], seed=0).boxes
    True
    """
    config, weights, splits = storage.read_model(model_folder(folder))
    own = OwnCode(None if method is None else find_method(method), sensor)
    if config.sensor is None and sensor is not None:
        raise UsageError(f"This model was not trained with {own.sensor_name}. Leave out `sensor`.")
    if config.sensor != own.sensor_name:
        raise UsageError(
            f"This model was trained with a sensor of your own. Open it in Python, with "
            f"`nextlook.load(folder, sensor={config.sensor})`."
        )
    holds_own = config.method_class(own.method).owns_backbone
    network = None if holds_own else needed_backbone(config.backbone, backbone)
    if precision not in (None, "float32", "bfloat16", "int8"):
        raise UsageError(f"The precision is float32, bfloat16 or int8, not {precision!r}.")
    if precision and precision != "float32" and network is not None:
        network = network.at(precision, find_device(device))
    agent = config.build(own, backbone=network)
    if precision and network is None:
        agent.compute_in(precision)
    try:
        agent.load_state_dict(weights)
    except RuntimeError:
        cause = f"so {config.method} may have changed" if config.own_method else "so it is damaged"
        raise UsageError(
            f"The weights in {folder} do not fit its config, {cause}. Restore it, or train again."
        ) from None
    model = model_of(Classifier(config, agent.to(find_device(device)), splits, precision=precision))
    return model if policy is None else _led_by(classifier_of(model), policy)
