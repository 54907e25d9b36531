"""Getting the model that was paid for."""

from marketplace.client.session import Party
from marketplace.protocol.task_state import Task
from trainer.base.errors import InputError
from trainer.task.checkpoint import Checkpoint


def fetch(party: Party, task: Task) -> Checkpoint:
    """The best model of the last decision. Its sellers and members may read it too."""
    if party.address not in (task.terms.buyer, *task.terms.committee, *(seat.seller for seat in task.seats)):
        raise InputError(f"{party.account.name} has no part in task {task.id}; pass the --account of its buyer")
    if not task.decisions or not any(task.pay(task.decisions[-1].proposal)):
        outlook = "nothing was bought" if task.lines else "see `fedmarket task watch`"
        raise InputError(f"no model of task {task.id} has beaten the baseline by the least gain; {outlook}")
    key = party.account.box_key
    return party.library.model(task, key, party.library.initial_model(task, key), best=True)
