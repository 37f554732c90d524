"""Training by backpropagation through time or by a local rule, with the same bits on every run.

- Start with `Trainer`, which has an example. A `Training` lists each `Condition`, and `train` runs it, with
  `Checkpoints` or another `Callback`.
- The optimizers are `Adam`, `ExponentiatedAdam` and `SGD`, with `Clipping` and `WarmupCosine`.
- Losses on rates are `TargetFiringRate`, `LowRateFloor`, `RateDistribution` and `RateCDF`, and on voltages
  `VoltageRegularization` and `VoltageRateFloor`. Others are `OrientationSelectivity`, `OffPreferenceSpikes`,
  `Synchrony`, `WeightDistribution` and `DelayedAssociation`. For your own, see `Loss` and `TorchLoss`.
- The local rules are `PairSTDP`, `LocalRateHomeostasis`, `EProp`, `ThreeFactor`, `ModulatedEligibility`,
  `ModProp` and `NeuronLocalThreeFactor`. For your own, see `LearningRule`.
"""

from tickwise.engines.gradients.interface import Tally
from tickwise.training.checkpoint import CheckpointProgress, checkpoint_progress
from tickwise.training.clipping import Clipping
from tickwise.training.history import Record
from tickwise.training.loop import Callback, Checkpoints, train
from tickwise.training.losses.base import Batch, Evaluation, Loss
from tickwise.training.losses.delayed_association import AnswerPools, DelayedAssociation
from tickwise.training.losses.low_rate_floor import LowRateFloor
from tickwise.training.losses.orientation_selectivity import OffPreferenceSpikes, OrientationSelectivity
from tickwise.training.losses.rate_cdf import RateCDF, RateGroup
from tickwise.training.losses.rate_distribution import RateDistribution
from tickwise.training.losses.synchrony import Synchrony
from tickwise.training.losses.target_firing_rate import TargetFiringRate
from tickwise.training.losses.voltage_rate_floor import VoltageRateFloor
from tickwise.training.losses.voltage_regularization import VoltageRegularization
from tickwise.training.losses.weight_distribution import WeightDistribution
from tickwise.training.optimizers import SGD, Adam, ExponentiatedAdam
from tickwise.training.plan import Condition, Training
from tickwise.training.rules.base import LearningRule
from tickwise.training.rules.edge import RuleEdge, RuleTrial
from tickwise.training.rules.eligibility import EProp, ModulatedEligibility, ThreeFactor
from tickwise.training.rules.modprop import ModProp
from tickwise.training.rules.neuron_local import NeuronLocalThreeFactor
from tickwise.training.rules.spike_traces import LocalRateHomeostasis, PairSTDP
from tickwise.training.schedules import WarmupCosine
from tickwise.training.trainer import Trainer

__all__ = [
    "SGD",
    "Adam",
    "AnswerPools",
    "Batch",
    "Callback",
    "CheckpointProgress",
    "Checkpoints",
    "Clipping",
    "Condition",
    "DelayedAssociation",
    "EProp",
    "Evaluation",
    "ExponentiatedAdam",
    "LearningRule",
    "LocalRateHomeostasis",
    "Loss",
    "LowRateFloor",
    "ModProp",
    "ModulatedEligibility",
    "NeuronLocalThreeFactor",
    "OffPreferenceSpikes",
    "OrientationSelectivity",
    "PairSTDP",
    "RateCDF",
    "RateDistribution",
    "RateGroup",
    "Record",
    "RuleEdge",
    "RuleTrial",
    "Synchrony",
    "Tally",
    "TargetFiringRate",
    "ThreeFactor",
    "Trainer",
    "Training",
    "VoltageRateFloor",
    "VoltageRegularization",
    "WarmupCosine",
    "WeightDistribution",
    "checkpoint_progress",
    "train",
]
