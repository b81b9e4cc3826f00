"""EXPAC's settings and presets.

An observer that counts overlapping evidence twice is moved most by glimpses that repeat earlier ones, so its
gain map rewards overlap. A short training does not unlearn that. So the `cpu` preset of `expac` has these
parts of its own:

- The aggregator R is each feature's running maximum, so a glimpse that is shown again changes nothing. R's
  LayerNorm and a hidden layer then belong to the classifier C.
- The position's code starts as bumps (`locality`). Each feature then favours a place of its own, so the
  maximum keeps where things were. Higher bumps suit the decoder, and lower ones the classifier.
- With the "local" decoder each feature has a latent, beside 8 that pass through the flow. Completions then
  repeat what was seen, and vary elsewhere.
- The likelihood is narrow (`content_scale`), so that it is worth the VAE's while to use those latents.

Sampling the gain at each step would make a joint epoch cost ten of the classifier's. So in that preset a
small network, the *guide*, learns the sampled gain from a few states, and plays training's episodes. It has
no part in inference.

Setting `hidden`, `latents`, `decoder` or `decoder_width`, or `aggregator_start = "identity"`, gives the
*plain* model instead. Its R starts as the identity, as does that of `expac-pixels`, the `paper` preset and
the baselines.
"""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from nextlook.methods.base import Workload
from nextlook.methods.layout import Preset
from nextlook.methods.presets import EXPAC_PAPER_TRAINING
from nextlook.methods.recurrent import CPU_TRAINING, RecurrentSettings, paper_sizes

MAX_SAMPLES = 10_000


class ExpacSettings(RecurrentSettings):
    """The settings of `expac` and `expac-pixels`.

    Training has three stages. `classifier` trains the encoder F, the aggregator R and the classifier C on
    random glimpses, by `cross_entropy`. `vae` trains the flow S and the decoder D on random glimpses, by
    −ELBO. `joint` trains everything on the policy's own glimpses, with P = 1, by −ELBO + λ · `cross_entropy`.

    In the metrics, −ELBO is `reconstruction` + `divergence`. The first is half the squared error on what has
    been seen, times the square of `content_scale`. The second is a one-sample estimate of KL(q(z | h) ‖ N(0,
    I)). If it is near zero, the completions ignore the glimpses. `guide_error` is the Poisson loss of
    the guide's map against the sampled gain.

    Attributes:
        latents: The size of z.
        objective: "partial-vae", "neural-process" for equation 8 in its place, or "both" for their sum. The
            Neural Process has a second posterior, which reads the whole image in training only. Its terms are
            `unseen_reconstruction`, half the squared error on what has not been seen, and `scene_divergence`,
            the KL from that posterior to q(z | h).
        flow_layers: Each is ActNorm, a flip and a spline of `flow_bins` bins. 0 leaves a Gaussian.
        flow_width: That of the masked network's hidden layer, and of its context.
        decoder, decoder_width: "conv" is that of the paper's Table 1.
        samples, validation_samples: P, the completions a step, in use and while validating.
        class_weight: λ.
        classifier_share, vae_share: Those stages' shares of the budget. The joint stage gets the rest.
        joint_rate: The joint stage's multiple of the learning rate.
        training_candidates: On a larger grid, a training step scores this many positions, drawn at random.
        aggregator_start, aggregator_rate: What R's first weights make it, and its multiple of the joint
            stage's rate. For a maximum, `hidden` must be twice `features`, plus one. With a guide, R has no
            weights.
        locality: The height of the bumps that the position's code starts as; 0 for random weights.
        elbo_images: How many of a batch's images estimate the ELBO; `None` for all.
        content_scale: One over the likelihood's deviation.
        guide_width: That of the guide, which needs R to be a maximum. 0 for none.
        exploration: The share of the guide's glimpses that are random. Where the VAE learns, it is at least
            0.6.
        elbo_batches: With a guide, the share of the joint stage's batches that also train it and the VAE. The
            `cpu` preset takes from 0.15 to 1, more for a smaller budget.
    """

    # A model that was saved without a setting has its default, so the presets hold what has changed.
    latents: int = Field(12, ge=2)
    objective: Literal["partial-vae", "neural-process", "both"] = "partial-vae"
    flow_layers: NonNegativeInt = 2
    flow_bins: int = Field(5, ge=2)
    flow_width: PositiveInt = 64
    decoder: Literal["mlp", "local", "conv"] = "mlp"
    decoder_width: PositiveInt = 64
    samples: int = Field(20, ge=1, le=MAX_SAMPLES)
    validation_samples: int = Field(4, ge=1, le=MAX_SAMPLES)
    class_weight: PositiveFloat = 100.0
    classifier_share: float = Field(0.25, ge=0, lt=1)
    vae_share: float = Field(0.05, ge=0, lt=1)
    joint_rate: PositiveFloat = 1.0
    training_candidates: PositiveInt | None = 64
    aggregator_start: Literal["identity", "maximum"] = "identity"
    aggregator_rate: PositiveFloat = 1.0
    locality: NonNegativeFloat = 0.0
    elbo_images: int | None = Field(None, ge=2)
    content_scale: PositiveFloat = 1.0
    guide_width: NonNegativeInt = 0
    exploration: float = Field(0.2, ge=0, le=1)
    elbo_batches: float = Field(0.3, gt=0, le=1)

    @property
    def is_guided(self) -> bool:
        return self.guide_width > 0

    @model_validator(mode="after")
    def _has_sizes_that_fit(self) -> Self:
        if self.aggregator_start == "maximum" and self.hidden != 2 * self.features + 1:
            raise ValueError(
                f"To start as a maximum of {self.features} features, 'hidden' must be "
                f"{2 * self.features + 1}."
            )
        if self.decoder == "local" and (
            self.aggregator_start != "maximum" or self.latents < self.features + 2
        ):
            raise ValueError(
                "The 'local' decoder needs aggregator_start = 'maximum', and at least 2 more 'latents' than "
                "'features'."
            )
        if self.is_guided and self.aggregator_start != "maximum":
            raise ValueError("A guide needs aggregator_start = 'maximum'. Set 'guide_width' to 0.")
        return self

    @model_validator(mode="after")
    def _leaves_a_joint_stage(self) -> Self:
        if self.classifier_share + self.vae_share >= 1:
            raise ValueError("'classifier_share' and 'vae_share' must add up to less than 1.")
        return self

    @model_validator(mode="after")
    def _starts_at_random(self) -> Self:
        if self.first != "random":
            raise ValueError("EXPAC has no learned first glimpse. Leave out --first, or use 'gain' or 'rbm'.")
        return self


_PAPER_TRAINING = {
    **EXPAC_PAPER_TRAINING,
    "class_weight": 500.0,
    "vae_share": 0.0,
    "training_candidates": None,
}
_PAPER_VAE = {"latents": 256, "flow_layers": 4, "flow_width": 256, "decoder": "conv"}
_PLAIN_MODEL = {"classifier_share": 0.55, "vae_share": 0.1, "joint_rate": 0.15}
_FEATURES, _SHARED_LATENTS = 256, 8
_IMAGES_FOR_VAE = 300_000  # in the batches that teach it and the guide, however short the training
_IMAGES_A_MINUTE = 250_000


def _suits_pooling(given: Mapping[str, Any]) -> bool:
    """Its state and its latents follow from the features, so other sizes ask for the plain model."""
    if "aggregator_start" in given:
        return given["aggregator_start"] == "maximum"
    return not given.keys() & {"hidden", "latents", "decoder", "decoder_width"}


def _pooling_model(workload: Workload) -> dict[str, Any]:
    features = asked if isinstance(asked := workload.given.get("features"), int) else _FEATURES
    classifier, vae = 0.2, 0.02
    if workload.given.keys() & {"classifier_share", "vae_share"}:
        classifier, vae = _PLAIN_MODEL["classifier_share"], _PLAIN_MODEL["vae_share"]
    for_vae = _IMAGES_FOR_VAE / max(1, workload.images_seen(_IMAGES_A_MINUTE))
    return {
        "features": features,
        "hidden": 2 * features + 1,
        "aggregator_start": "maximum",
        "aggregator_rate": 0.01,
        "encoder_widths": (48, 128),
        "classifier_widths": (128,),
        "guide_width": 128,
        "exploration": 0.05,
        "elbo_batches": round(min(1, max(0.15, for_vae)), 2),
        "locality": 3.0,
        "latents": features + _SHARED_LATENTS,
        "decoder": "local",
        "decoder_width": 8,
        "content_scale": 4.5,
        "elbo_images": 48,
        "class_weight": 50_000.0,
        "classifier_share": classifier,
        "vae_share": vae,
        "joint_rate": 0.5,
    }


def feature_preset(preset: Preset, workload: Workload) -> dict[str, Any]:
    if preset == "cpu":
        return {
            **CPU_TRAINING,
            **(_pooling_model(workload) if _suits_pooling(workload.given) else _PLAIN_MODEL),
        }
    sizes = paper_sizes(workload)
    return {
        **_PAPER_TRAINING,
        **_PAPER_VAE,
        **sizes,
        "decoder_width": sizes["features"],
        "classifier_share": 0.05,
    }


def pixel_preset(preset: Preset, workload: Workload) -> dict[str, Any]:
    # Every candidate passes through the encoder, so it is the light one.
    encoder = {"encoder": "mlp", "encoder_widths": (128,)}
    if preset == "cpu":
        return {
            **encoder,
            "latents": 24,
            "decoder_width": 256,
            "samples": 10,
            "class_weight": 50.0,
            "classifier_share": 0.1,
        }
    return {
        **_PAPER_TRAINING,
        **_PAPER_VAE,
        **encoder,
        "features": 256,
        "hidden": 256,
        "decoder_width": 64,
        "classifier_share": 0.0,
    }
