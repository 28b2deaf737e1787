"""The options of `logging` and `target.policy`: rules that turn scores into a ranking policy."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from cltr.arguments import POSITIVE, UNIT_INTERVAL, check_ranges
from cltr.data.ragged import Array
from cltr.policies import policy


@dataclass(kw_only=True)
class PolicyFactory(ABC):
    """Creates a policy from scores. `top_k` and `train_share` apply only to the logging policy of a simulation."""

    top_k: int | None = 10  # None shows every item
    train_share: float = 0.01  # of the training queries, whose labels fit the production ranker

    uses_scores: ClassVar[bool] = True
    shows_only_top_items: ClassVar[bool] = False  # true if an item below the top k by score is never shown

    def __post_init__(self) -> None:
        check_ranges(self, "logging", top_k=POSITIVE, train_share=UNIT_INTERVAL)

    @abstractmethod
    def create_policy(self, scores: Array) -> policy.Policy:
        """Return the policy that ranks by `scores` [rows]."""


class DeterministicFactory(PolicyFactory):
    shows_only_top_items = True

    def create_policy(self, scores: Array) -> policy.Policy:
        return policy.DeterministicPolicy(scores)


class SwapFactory(PolicyFactory):
    """Swaps the top item with the one at a uniformly drawn shown rank."""

    shows_only_top_items = True

    def create_policy(self, scores: Array) -> policy.Policy:
        return policy.SwapPolicy(scores)


class UniformFactory(PolicyFactory):
    uses_scores = False

    def create_policy(self, scores: Array) -> policy.Policy:
        return policy.create_uniform_policy(len(scores))


@dataclass(kw_only=True)
class PlackettLuceFactory(PolicyFactory):
    temperature: float = 1.0  # logits = scores / temperature

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, "", temperature=POSITIVE)

    def create_policy(self, scores: Array) -> policy.Policy:
        return policy.PlackettLucePolicy(scores / self.temperature)


@dataclass(kw_only=True)
class EpsilonGreedyFactory(PolicyFactory):
    epsilon: float = 0.1  # the probability of a uniformly random ranking

    def __post_init__(self) -> None:
        super().__post_init__()
        check_ranges(self, "", epsilon=UNIT_INTERVAL)

    def create_policy(self, scores: Array) -> policy.Policy:
        return policy.create_epsilon_greedy_policy(scores, self.epsilon)
