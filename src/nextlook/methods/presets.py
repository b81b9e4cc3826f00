"""Training settings that several methods share."""

from typing import Any

from nextlook.methods.base import Workload

EXPAC_PAPER_TRAINING = {  # its appendix B, which its baselines follow too
    "batch_size": 64,
    "optimiser": "adam",
    "learning_rate": 1e-3,
    "weight_decay": 0.0,
    "schedule": "plateau",
}


def backbone_training(workload: Workload) -> dict[str, Any]:
    """Learning from cached features is quick, and validation, which runs the backbone, is not."""
    return {
        "batch_size": 64,
        "shift": 0,
        "jitter": 0,
        "feature_dropout": 0.5,
        "enough_epochs": min(300, max(20, 12_000 // workload.images)),
        "validate_every": 1_000,
    }
