"""What a company and one of its stations both know of a task, and where each keeps its own state."""

from dataclasses import dataclass
from pathlib import Path

from marketplace.client.market import Market
from marketplace.client.session import Session
from marketplace.client.task_files import TaskFiles
from marketplace.higas.channels import Channel
from marketplace.protocol import signed
from marketplace.protocol.task_state import Task
from trainer.base.errors import InputError
from trainer.higas.rule import settings_of
from trainer.higas.settings import HigasSettings
from trainer.task.spec import Spec

NOTICE = 30 * 86_400  # seconds in which a station can still cash its vouchers after the company gives notice
MAX_TURNS = 2**16  # channels between one company and one station in a task


@dataclass(frozen=True)
class StationLink:
    """A company and one of its stations in one task, which fixes their handshake and their payment channels."""

    market: Market
    task: int
    token: str
    company: str
    station: str

    @property
    def purpose(self) -> str:
        """What both sides sign in a handshake, so that it is valid for this task only."""
        return signed.handshake_purpose("higas", self.market.chain.id, self.market.address, self.task)

    def channel(self, turn: int) -> Channel:
        """The pair's channel number `turn`. One under notice cannot be funded again, so the next then replaces it."""
        return Channel(self.market, self.company, self.station, self.token, NOTICE, self.task * MAX_TURNS + turn)

    def open_turn(self) -> int:
        """The number of the first channel that is not under notice."""
        return next(turn for turn in range(MAX_TURNS) if not self.channel(turn).balance().ends_at)


def terms_of(task_files: TaskFiles, task: Task) -> tuple[Spec, HigasSettings]:
    """A task's spec and its Hi-GAS settings. Raise an error if it is not a Hi-GAS task."""
    spec = task_files.manifest(task).spec
    if (settings := settings_of(spec)) is None:
        raise InputError(f"task {task.id} is not a Hi-GAS task; see `fedmarket task list`")
    return spec, settings


def state_folder(session: Session, task: int) -> Path:
    """The folder in which the session's account keeps its Hi-GAS state for a task."""
    return session.market.chain.folder / "state" / "higas" / f"{session.market.name}-{session.address}" / str(task)
