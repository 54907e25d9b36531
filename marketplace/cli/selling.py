"""Start-up that the commands of sellers share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from marketplace.cli.options import open_session
from marketplace.cli.serving import share_cores
from marketplace.client.session import Session
from marketplace.home.profile import Profile
from marketplace.roles.seller.policy import DataSet, Policy
from trainer.base.errors import InputError


def open_seller(
    paths: Sequence[Path],
    *,
    trust: tuple[str, ...],
    policy_file: Path | None,
    device: str,
    profile: Profile,
    reading: dict[str, Any],
    **settings: Any,
) -> tuple[Session, Policy, str]:
    """Return a seller's session, its policy (the policy file with the options added), and its device."""
    if reading and not paths:
        flag = next(iter(reading)).replace("_", "-")
        raise InputError(f"--{flag} applies to the files of --data only; in a policy, set it under each [[data]]")
    stored = Policy.from_file(policy_file) if policy_file else Policy()
    given = {name: value for name, value in settings.items() if value is not None}
    given |= {"buyers": stored.buyers + trust, "aggregators": stored.aggregators + trust}
    given["data"] = (*stored.data, *(DataSet.from_options(path, reading) for path in paths))
    policy = Policy.parse(dict(stored) | given, "the options")
    if policy.max_fee_gwei:
        named = "max_fee_gwei" in profile.model_fields_set
        cap = min(policy.max_fee_gwei, profile.max_fee_gwei) if named else policy.max_fee_gwei
        profile = profile.model_copy(update={"max_fee_gwei": cap})
    share_cores(profile)
    session = open_session(profile)

    from trainer.base.devices import resolve

    return session, policy, str(resolve(device))
