"""The contract that the built-in plug-ins keep, as checks for your own tests. They need no network and no pytest."""

from .attack import check_attack
from .benchmark import check_benchmark
from .defense import check_defense
from .gauntlet import GAUNTLET, PureNoise
from .scorer import check_scorer
from .tiny import tiny_model

__all__ = ["GAUNTLET", "PureNoise", "check_attack", "check_benchmark", "check_defense", "check_scorer", "tiny_model"]
