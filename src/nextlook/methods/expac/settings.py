"""EXPAC's settings and presets. docs/expac.md describes them."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from nextlook.methods.base import Workload
from nextlook.methods.layout import Preset
from nextlook.methods.presets import EXPAC_PAPER_TRAINING
from nextlook.methods.recurrent import CPU_TRAINING, RecurrentSettings, paper_sizes

MAX_SAMPLES = 10_000


class ExpacSettings(RecurrentSettings):
    """The sizes are those of the `cpu` preset of `expac`."""

    latents: int = Field(12, ge=2)  # z
    objective: Literal["partial-vae", "neural-process", "both"] = "partial-vae"  # appendix C
    flow_layers: NonNegativeInt = 2
    flow_bins: int = Field(5, ge=2)
    flow_width: PositiveInt = 64
    decoder: Literal["mlp", "conv"] = "mlp"
    decoder_width: PositiveInt = 64
    samples: int = Field(20, ge=1, le=MAX_SAMPLES)  # P
    validation_samples: int = Field(4, ge=1, le=MAX_SAMPLES)
    class_weight: PositiveFloat = 100.0  # λ
    classifier_share: float = Field(0.25, ge=0, lt=1)
    vae_share: float = Field(0.05, ge=0, lt=1)
    joint_rate: PositiveFloat = 1.0  # the joint stage's multiple of the learning rate
    training_candidates: PositiveInt | None = 64  # positions scored at a training step; `None` for all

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


def feature_preset(preset: Preset, workload: Workload) -> dict[str, Any]:
    if preset == "cpu":
        # A joint epoch costs about seven of the classifier's, and at the full rate undoes their work.
        return {**CPU_TRAINING, "classifier_share": 0.55, "vae_share": 0.1, "joint_rate": 0.15}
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
