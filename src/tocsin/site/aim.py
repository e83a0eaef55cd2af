"""A threshold that a person sets while `watch` runs. It takes the place of the one in the settings."""

from typing import Self

from pydantic import Field, TypeAdapter, model_validator

from tocsin.detection import DetectionSettings, Threshold
from tocsin.settings import Strict
from tocsin.site.store import Store

#: The thresholds at which `watch` works out what to expect.
RISKS = (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.999)
OUTLOOK = TypeAdapter(list[Threshold])

_OWNER = "aim"


class Aim(Strict):
    """One of the two, or neither to go by the settings again."""

    threshold: float | None = Field(default=None, ge=0.5, lt=1)
    alerts_per_day: float | None = Field(default=None, gt=0, le=1e9)

    @model_validator(mode="after")
    def _one(self) -> Self:
        if self.threshold and self.alerts_per_day:
            raise ValueError("give a threshold or alerts_per_day, not both")
        return self

    def __str__(self) -> str:
        if self.threshold:
            return f"a risk of {self.threshold:g}"
        return f"at most {self.alerts_per_day:g} alerts a day" if self.alerts_per_day else "what the settings say"


def chosen_aim(store: Store) -> Aim | None:
    saved = store.state(_OWNER).get("aim")
    return Aim.model_validate_json(saved) if saved else None


def set_aim(store: Store, aim: Aim, *, who: str) -> None:
    with store.writing():
        store.save(_OWNER, {"aim": None if aim == Aim() else aim.model_dump_json().encode()})
        store.log(who, "threshold", f"set the threshold to {aim}")


def with_aim(store: Store, settings: DetectionSettings) -> DetectionSettings:
    aim = chosen_aim(store)
    if not aim:
        return settings
    return settings.model_copy(update={"false_alarm_rate": None, "recall_floor": None, **dict(aim)})


def saved_outlook(store: Store) -> list[Threshold]:
    """What each of `RISKS` would bring, when `watch` last saved its state."""
    saved = store.value("SELECT value FROM state WHERE owner = 'detector' AND key = 'outlook'")
    return OUTLOOK.validate_json(saved) if saved else []
