"""What an operator tells the detector."""

from typing import Literal, Self

from pydantic import Field, IPvAnyNetwork, model_validator

from tocsin.features import PRIVATE_NETWORKS
from tocsin.settings import Strict


class DetectionSettings(Strict):
    """Give at most one of the four that set the threshold. With none, a flow is flagged above a risk of one half."""

    #: The site's own addresses.
    home_networks: tuple[IPvAnyNetwork, ...] = Field(default=PRIVATE_NETWORKS, min_length=1, max_length=1000)
    #: New incidents a day that someone can look at.
    alerts_per_day: float | None = Field(default=None, gt=0)
    #: The share of usual flows that may be flagged.
    false_alarm_rate: float | None = Field(default=None, gt=0, lt=1)
    #: The share of attack flows that must be flagged. It needs labelled flows.
    recall_floor: float | None = Field(default=None, gt=0, le=1)
    #: The risk itself.
    threshold: float | None = Field(default=None, ge=0.5, lt=1)
    #: How a model's part in an incident is explained.
    explainer: Literal["shap", "lime"] = "shap"
    #: A watched sensor that sends nothing for this long raises an incident.
    quiet_minutes: float = Field(default=30, gt=0)

    @model_validator(mode="after")
    def _one_threshold(self) -> Self:
        aims = self.alerts_per_day, self.false_alarm_rate, self.recall_floor, self.threshold
        if sum(aim is not None for aim in aims) > 1:
            raise ValueError("give only one of alerts_per_day, false_alarm_rate, recall_floor and threshold")
        return self
