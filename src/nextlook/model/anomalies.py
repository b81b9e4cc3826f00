"""The places that a model of good scenes suspects, as finds."""

from dataclasses import replace

from scipy.special import expit

from nextlook.core.boxes import Box
from nextlook.core.options import EpisodeOptions
from nextlook.core.scene import Scene
from nextlook.errors import UsageError
from nextlook.methods.zoom.normal.method import NormalZoom
from nextlook.model.classifier import Classifier
from nextlook.model.finds import Count, Finds, Found, Look
from nextlook.progress import Show
from nextlook.tasks.normality import ANOMALY

_LEAST_DOUBT = -3.0  # the score of a place that is still worth a person's glance


def finds_anomalies(classifier: Classifier) -> bool:
    return isinstance(classifier.method, NormalZoom)


def anomalies_in(
    classifier: Classifier,
    scene: Scene,
    seed: int,
    options: EpisodeOptions,
    *,
    scan: bool,
    max_reads: int | None,
    show: Show,
) -> Finds:
    """The places of an ordinary episode. It reads nothing at random, so it estimates no count."""
    if scan or max_reads is not None or options.min_gain is not None:
        raise UsageError(
            "A model of good scenes always reads as much as its threshold was set for. Leave out --scan, "
            "--max-reads and --min-gain. To read every pixel, train with --method scan."
        )
    trace = classifier.look(scene, seed, replace(options, steps=None, stop_at=None))
    known = {"size": trace.size, "georeference": scene.georeference, "remarks": sorted(scene.notes)}
    if trace.held:
        return Finds.parse({"held": trace.held, **known})
    counted, read = trace.places, float(trace.pixels_read[-1])
    doubtful = [each for each in trace.suspects or () if each not in counted and each.score > _LEAST_DOUBT]
    # A lone place may be counted for the whole scene's score.
    scores = [each.score if each.score > 0 else trace.score for each in counted] + [e.score for e in doubtful]
    found = [
        Found(label=ANOMALY, probability=float(expit(score)), **Box(*each[:4])._asdict(), pixels_read=read)
        for each, score in zip([*counted, *doubtful], scores, strict=True)
    ]
    levels = trace.positions[:, 0].tolist()
    return Finds(
        objects=found[: len(counted)],
        doubtful=found[len(counted) :],
        counts={ANOMALY: Count(found=len(counted))},
        pixels_read=read,
        reads=[Look("search" if at else "overview", levels[at], box) for at, box in enumerate(trace.boxes)],
        bytes_fetched=scene.fetched[1] if scene.fetched else 0,
        cost=trace.cost,
        seed=seed,
        stop_reason="settled",
        unread=[(box, "forbidden") for box in options.forbidden],
        **known,  # type: ignore[arg-type]
    )
