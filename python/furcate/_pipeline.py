"""One model across a Ray cluster. Ray places the stages, moves their messages and restarts them."""

import argparse
import threading
import weakref
from collections.abc import Mapping
from typing import Any, Unpack

import ray
from ray.exceptions import GetTimeoutError, RayError

from . import __main__, _engine, _native
from ._errors import InputError
from ._options import EngineOptions, Path
from ._stage_actor import StageActor

# How long the cluster may take to find a place for every stage.
PLACEMENT_SECONDS = 300.0
# A stage's calls that wait at once: a few of `collect`, and those that bring messages.
ACTOR_THREADS = 8


class Transport:
    """Carries a link's messages to a chain of actors, and brings the replies back."""

    def __init__(self, stages: int, cpus: int, gpus: float, seconds: float, actor_options: Mapping[str, Any]) -> None:
        if stages < 1 or cpus < 1:
            raise InputError("stages and cpus must be 1 or more")
        options = {"num_cpus": cpus, "num_gpus": gpus, "scheduling_strategy": "SPREAD", **actor_options}
        remote: Any = ray.remote(max_restarts=-1, max_concurrency=ACTOR_THREADS, **options)
        self.actors = [remote(StageActor).remote(index) for index in range(stages)]
        self.link = _native.Link(stages)
        self._seconds = seconds
        # It is held while the stages are being connected, so that no message gets to them before.
        self._connecting = threading.Lock()
        self._connecting.acquire()
        self._epoch = 0
        self._sent = 0
        self._is_closed = False
        for work in (self._send, self._receive):
            threading.Thread(target=work, name="furcate-pipeline", daemon=True).start()

    def close(self, reason: str = "the engine was closed") -> None:
        self._is_closed = True
        self.link.close(reason)
        if ray.is_initialized():
            for actor in self.actors:
                ray.kill(actor)

    def _send(self) -> None:
        try:
            while outgoing := self.link.next():
                epoch, message = outgoing
                with self._connecting:
                    if epoch == self._epoch and not self._is_closed:
                        self.actors[0].push.options(max_task_retries=-1).remote(epoch, self._sent, message)
                        self._sent += 1
        except Exception as error:
            self.link.close(f"Ray failed: {error}")

    def _receive(self) -> None:
        try:
            while not self._is_closed:
                try:
                    self._connect()
                finally:
                    self._connecting.release()
                self._deliver_until_a_stage_dies()
                self._connecting.acquire()
                self._epoch = self.link.reset()
                self._sent = 0
            self._connecting.release()
        except GetTimeoutError:
            count = len(self.actors)
            self.close(
                f"the cluster had no room for {count} stages for {self._seconds:g} s; add nodes, or ask for less"
            )
        except Exception as error:
            self.close(f"Ray failed: {error}")

    def _connect(self) -> None:
        """Ray repeats these calls until a stage that died is back."""
        successors = [*self.actors[1:], None]
        calls = [
            actor.connect.options(max_task_retries=-1).remote(self._epoch, successor)
            for actor, successor in zip(self.actors, successors, strict=True)
        ]
        ray.get(calls, timeout=self._seconds)

    def _deliver_until_a_stage_dies(self) -> None:
        calls = [actor.collect.remote(self._epoch) for actor in self.actors]
        while True:
            [done], _ = ray.wait(calls)
            try:
                replies = ray.get(done)
            except RayError:
                return
            if replies is None:
                return
            for reply in replies:
                self.link.deliver(self._epoch, reply)
            calls[-1] = self.actors[-1].collect.remote(self._epoch)


class Engine(_engine.Engine):
    """A `furcate.Engine` whose layers run on `stages` actors, with the bits of one machine."""

    def __init__(
        self,
        model: Path | None = None,
        *,
        stages: int,
        cpus: int = 1,
        gpus: float = 0,
        placement_seconds: float = PLACEMENT_SECONDS,
        actor_options: Mapping[str, Any] | None = None,
        progress: bool = True,
        **options: Unpack[EngineOptions],
    ) -> None:
        """Each stage gets `cpus` and `gpus`, and Ray's further `actor_options`. Every node must find the model."""
        self._transport = Transport(stages, cpus, gpus, placement_seconds, actor_options or {})
        self._link = self._transport.link
        self._close = weakref.finalize(self, self._transport.close)
        try:
            super().__init__(model, progress=progress, **options)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Ends the stages, and fails the calls under way. Deleting the engine does that too."""
        self._close()


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m furcate.ray",
        description="Runs a furcate command with the model's layers on a Ray cluster, which RAY_ADDRESS names.",
        epilog="Example: python -m furcate.ray --stages 4 --gpus 1 serve --model Qwen/Qwen3.8-27B",
    )
    parser.add_argument("--stages", type=int, required=True, help="how many actors share the layers")
    parser.add_argument("--cpus", type=int, default=1, help="the cores of each")
    parser.add_argument("--gpus", type=float, default=0, help="the GPUs of each: 0 or 1")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="such as serve, with its flags")
    args = parser.parse_args()
    if args.stages < 1 or args.cpus < 1 or not args.command:
        parser.error("give at least one stage, one core for each, and a command")
    if not ray.is_initialized():
        ray.init()
    transport = Transport(args.stages, args.cpus, args.gpus, PLACEMENT_SECONDS, {})
    try:
        return __main__.run(args.command, transport.link)
    finally:
        transport.close()
