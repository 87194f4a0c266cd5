"""LocalPool: workers on this computer, as many as its cores and GPUs have room for."""

import os
from functools import cached_property
from typing import NamedTuple

import torch

from servoloop.core.errors import InputError
from servoloop.workflows.sweeping.worker import Needs, ProcessWorker

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


class _Share(NamedTuple):
    cores: int
    gpus: list[str]


class LocalPool:
    def __init__(self, cores: int) -> None:
        self._cores = cores
        self._shares: dict[ProcessWorker, _Share] = {}

    def require_room(self, needs: Needs) -> None:
        if needs.cores > self._cores:
            raise InputError(
                f'a trial needs {needs.cores} cores, and the sweep has {self._cores}. See its "threads", and --threads.'
            )
        if needs.gpus and not self._gpus:
            raise InputError('a trial needs a GPU, and torch finds none. See its "device".')

    def start(self, needs: Needs) -> ProcessWorker | None:
        self._shares = {worker: share for worker, share in self._shares.items() if not worker.is_closed}
        free_cores = self._cores - sum(share.cores for share in self._shares.values())
        taken_gpus = {gpu for share in self._shares.values() for gpu in share.gpus}
        gpus = [gpu for gpu in self._gpus if gpu not in taken_gpus][: needs.gpus] if needs.gpus else []
        if free_cores < needs.cores or len(gpus) < needs.gpus:
            return None
        worker = ProcessWorker({VISIBLE_GPUS: ",".join(gpus)} if gpus else None)
        self._shares[worker] = _Share(needs.cores, gpus)
        return worker

    @cached_property
    def _gpus(self) -> list[str]:
        """As VISIBLE_GPUS names them."""
        count = torch.cuda.device_count()
        named = os.environ.get(VISIBLE_GPUS)
        return named.split(",")[:count] if named else [str(index) for index in range(count)]
