"""Selects the directory in which a campaign continues or starts."""

import itertools
from pathlib import Path
from typing import Protocol

from sibcl_tf.campaigns.identity import CampaignIdentity
from sibcl_tf.campaigns.store import CampaignStore
from sibcl_tf.errors import InputError
from sibcl_tf.log import logger
from sibcl_tf.runs.job import RUNS


class SimulatorCheck(Protocol):
    def is_known_simulator(self, store: CampaignStore) -> bool: ...

    def reproduces_results(self, store: CampaignStore) -> bool: ...


def select_store(
    run_dir: Path | None, identity: CampaignIdentity, simulator: SimulatorCheck | None
) -> CampaignStore:
    """Refuse a `run_dir` of another campaign. Without one, skip such default directories."""
    if run_dir:
        store = CampaignStore(run_dir)
        check_identity(store, identity)
        if simulator and not simulator.reproduces_results(store):
            raise InputError(_describe_other_simulator(store))
        return store
    name = f"campaign-{identity.digest[:6]}"
    stores = [CampaignStore(path) for path in sorted(RUNS.glob(f"{name}*"))]
    stores = [store for store in stores if not identity.find_difference(store)]
    if simulator:
        stores.sort(key=simulator.is_known_simulator, reverse=True)
    for store in stores:
        if not simulator or simulator.reproduces_results(store):
            return store
    if stores:
        logger.warning("starting a new campaign. %s", _describe_other_simulator(stores[-1]))
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(s for s in (CampaignStore(RUNS / n) for n in names) if not s.find_reserved_path())


def check_identity(store: CampaignStore, identity: CampaignIdentity) -> None:
    if (path := store.find_reserved_path()) and (difference := identity.find_difference(store)):
        raise InputError(
            f"{path} is not from a campaign with these settings: {difference}. "
            "Set another `run_dir`."
        )


def _describe_other_simulator(store: CampaignStore) -> str:
    return (
        f"`simulate` does not reproduce the results in {store.path}. Another simulator needs "
        "another `run_dir`; if this one is only noisy, set check_simulator=False."
    )
