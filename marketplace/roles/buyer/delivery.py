"""Getting the model that was paid for."""

from marketplace.client.session import Session
from marketplace.protocol import settlement
from marketplace.protocol.task_state import Task
from trainer.base.errors import InputError
from trainer.task.checkpoint import Checkpoint


def fetch(session: Session, task: Task) -> Checkpoint:
    """Download the best model of the last decision, if it is paid for. The task's sellers and members may do so too."""
    if session.address not in (task.terms.buyer, *task.terms.committee, *(seat.seller for seat in task.seats)):
        raise InputError(f"{session.account.name} has no part in task {task.id}; pass the --account of its buyer")
    if not settlement.earned(task):
        outlook = "nothing was bought" if task.lines else "see `fedmarket task watch`"
        raise InputError(f"no model of task {task.id} has beaten the baseline by the least gain; {outlook}")
    key = session.account.box_key
    return session.task_files.model(task, key, session.task_files.initial_model(task, key), best=True)
