"""Why a drawn seat gave no usable update. Members agree on these codes, and each words them for itself."""

from enum import StrEnum

from trainer.base.errors import InputError


class Refusal(StrEnum):
    """The checks of form that an update can fail."""

    ABSENT = "absent"
    UNREACHABLE = "unreachable"
    UNREADABLE = "unreadable"
    MALFORMED = "malformed"
    TOO_FEW_ROWS = "too-few-rows"
    NOT_FINITE = "not-finite"
    TOO_LARGE = "too-large"
    EMPTY = "empty"
    FIGURES = "figures"


WORDING = {
    Refusal.ABSENT: "it posted nothing",
    Refusal.UNREACHABLE: "its file could not be fetched in time",
    Refusal.UNREADABLE: "its file is too large, damaged, or made for another task, round, sender or committee",
    Refusal.MALFORMED: "the update is not a safetensors file with the model's trained tensors",
    Refusal.TOO_FEW_ROWS: "the update was trained on fewer rows than the task's min_samples",
    Refusal.NOT_FINITE: "the update holds NaN or infinity",
    Refusal.TOO_LARGE: "the update holds numbers too large to add up",
    Refusal.EMPTY: "the update changes nothing",
    Refusal.FIGURES: "the figures sent with the update are not those that the task's pay rule needs",
}


class RefusedUpdate(InputError):
    """An update fails a check of form."""

    def __init__(self, code: Refusal, detail: str = "") -> None:
        super().__init__(detail or WORDING[code])
        self.code = code
