"""The Ray actor that holds one stage of a model."""

import os
import threading
import traceback
from typing import Any

import ray

from . import _native


class StageActor:
    """Runs messages in the order of their numbers, and hands each to the next stage itself, which takes one hop.

    Ray runs its methods on several threads, so they can arrive in any order, and more than once.
    """

    def __init__(self, index: int) -> None:
        resources = ray.get_runtime_context().get_assigned_resources()
        device = "cuda" if resources.get("GPU") else "cpu"
        self._stage = _native.Stage(index, device, max(1, int(resources.get("CPU", 1))))
        self._changed = threading.Condition()
        self._epoch = -1
        self._successor: Any = None
        self._next_number = 0
        self._waiting: dict[int, bytes] = {}
        self._replies: list[bytes] = []
        threading.Thread(target=self._work, daemon=True).start()

    def connect(self, epoch: int, successor: Any) -> None:
        """Starts an epoch, and forgets the messages of earlier ones."""
        with self._changed:
            self._epoch = epoch
            self._successor = successor
            self._next_number = 0
            self._waiting.clear()
            self._replies.clear()
            self._changed.notify_all()

    def push(self, epoch: int, number: int, message: bytes) -> None:
        with self._changed:
            if epoch == self._epoch and number >= self._next_number:
                self._waiting[number] = message
                self._changed.notify_all()

    def collect(self, epoch: int) -> list[bytes] | None:
        """Waits for replies, which only the last stage has. None means that the epoch is over.

        On any other stage it only waits, so its failure tells the engine that the stage has died.
        """
        with self._changed:
            self._changed.wait_for(lambda: self._replies or self._epoch != epoch)
            if self._epoch != epoch:
                return None
            replies, self._replies = self._replies, []
            return replies

    def _work(self) -> None:
        try:
            while True:
                self._run_next()
        except BaseException:
            # Ray then starts the stage again. Otherwise the engine would wait for it for ever.
            traceback.print_exc()
            os._exit(1)

    def _run_next(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._next_number in self._waiting)
            epoch, number, successor = self._epoch, self._next_number, self._successor
            message = self._waiting.pop(number)
            self._next_number += 1
        message = self._stage.run(message)
        if successor is not None:
            successor.push.options(max_task_retries=-1).remote(epoch, number, message)
            return
        with self._changed:
            if epoch == self._epoch:
                self._replies.append(message)
                self._changed.notify_all()
