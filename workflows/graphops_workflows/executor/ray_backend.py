"""Running units as Ray tasks and actor calls.

Ray's own retries are off. Its actor retries can run out before a lost node is declared dead, and its exception retries
cannot tell bad input from a bad connection. Instead the scheduler retries units, and this module replaces actors.

A unit is a piece of work that is safe to run twice, and a `Ticket` is a submitted unit with its retry state. Units that
are marked `on_actor` run on long-lived actors, which import torch only once. The others run as plain tasks, or on an
actor that is idle.
"""

import math
import time
import uuid
import warnings
from collections import deque
from typing import Any

import ray
from ray.exceptions import RayError

from graphops.errors import GraphopsError, RunError
from graphops.runtime.units import PROCESS_BYTES, TASK_BYTES, Receipt, format_bytes
from graphops_workflows.executor.parcels import Packer
from graphops_workflows.executor.scheduler import Ticket
from graphops_workflows.executor.worker import Actor, Reply, WorkerSetup, WorkerWarning, heartbeat_of, run_unit
from graphops_workflows.job.config import Resources
from graphops_workflows.job.machine import CUDA_BYTES
from graphops_workflows.progress import progress_log

_TASK_REQUEST = {"num_cpus": 1, "num_gpus": 0, "memory": TASK_BYTES}
# The most tasks submitted to a cluster at a time. This limit and the times below are judgements.
_MAX_TASKS_IN_FLIGHT = 1000
_IDLE_SECONDS = 60  # an actor that is idle for this long is released, so that the cluster can shrink
_NOTICE_SECONDS = 60  # between log messages that say which resources the run is waiting for
_PROMPT_AUTOSCALER_SECONDS = 3  # without progress, before a task is sent to prompt the autoscaler
_STARVED_SECONDS = 2  # before an idle actor is released to make room for waiting tasks
_HOLD_SECONDS = 10  # a task may wait this long for an actor, before Ray and its autoscaler are told of it
_RECOUNT_SECONDS = 1  # between requests for the cluster's number of CPUs


def _dashboard_name(ticket: Ticket) -> str:
    """Return the name under which Ray's dashboard groups a unit's task or actor call."""
    return f"{ticket.stage}: {ticket.unit.kind}"


class RayBackend:
    """Runs units on Ray, with a pool of up to `actors` actors that grows and shrinks with the work.

    On a private Ray, `cores` is the number of CPUs for tasks, and the actors have CPUs of their own. On any other Ray
    it is None, and tasks and actors compete for the same CPUs.
    """

    def __init__(self, resources: Resources, actors: int, setup: WorkerSetup, cores: int | None) -> None:
        self._cores = cores
        self._packer = Packer()
        self._resources = resources
        self._actor_limit = actors
        self._setup = setup
        self._task = ray.remote(num_cpus=1, max_retries=0)(run_unit)
        self._actor_class: Any = ray.remote(Actor)
        self._actor_memory = PROCESS_BYTES
        self._task_queue: deque[tuple[Ticket, float]] = deque()  # each ticket, with the time at which it was queued
        self._actor_queue: deque[Ticket] = deque()
        self._tasks: dict[Any, Ticket] = {}  # this and the next two are keyed by the object reference of the call
        self._starting: dict[Any, Any] = {}
        self._busy: dict[Any, tuple[Any, Ticket]] = {}
        self._idle: list[tuple[Any, float]] = []  # each actor, with the time at which it became idle
        self._prompt_task: Any = None
        self._heartbeats: dict[str, bytes] = {}
        self._warned: set[WorkerWarning] = set()
        self._cluster_cpus = 0.0
        self._last_count = -math.inf
        self._failed_starts = 0
        self._stage = ""  # the stage of the latest unit, for naming actors
        self._wants_all_actors = False
        self._last_progress = self._last_notice = time.monotonic()

    def size_actors(self, memory: int) -> None:
        self._actor_memory = max(memory, TASK_BYTES)  # so that an actor can also run an ordinary task's unit
        self._wants_all_actors = bool(self._cores)

    def submit(self, ticket: Ticket) -> None:
        self._stage = ticket.stage
        if self._wants_all_actors:  # They have CPUs of their own, and start up while the first tasks run.
            self._wants_all_actors = False
            self._start_actors(self._actor_limit - len(self._idle))
        if ticket.unit.on_actor:
            self._actor_queue.append(ticket)
        else:
            self._task_queue.append((ticket, time.monotonic()))
        self._last_progress = time.monotonic()

    def collect(self) -> list[tuple[Ticket, Receipt | Exception]]:
        self._dispatch()
        ready, _ = ray.wait([*self._busy, *self._tasks, *self._starting], num_returns=1, timeout=0.5)
        if not ready:
            self._prompt_autoscaler()
            self._make_room_for_tasks()
            return self._watch_deadline()
        self._last_progress = time.monotonic()
        (ref,) = ready
        outcome: Any
        try:
            outcome = ray.get(ref)
        except RayError as error:
            outcome = error
        if isinstance(outcome, Reply):
            self._relay(outcome.warnings)
            outcome = outcome.outcome
        if ref in self._tasks:
            return [(self._tasks.pop(ref), outcome)]
        actor, ticket = (self._starting.pop(ref), None) if ref in self._starting else self._busy.pop(ref)
        # After an unexpected error, such as a fatal CUDA error, an actor may fail every later call, so it is replaced.
        if isinstance(outcome, Exception) and not isinstance(outcome, GraphopsError | OSError):
            ray.kill(actor)
            if ticket is None:
                self._note_failed_start(outcome)
        else:
            self._idle.append((actor, time.monotonic()))
            self._failed_starts = 0
        return [(ticket, outcome)] if ticket else []

    def reset(self) -> None:
        for ref in filter(None, [*self._tasks, self._prompt_task]):
            ray.cancel(ref, force=True)
        self._prompt_task = None
        for actor in [*self._starting.values(), *(pair[0] for pair in (*self._busy.values(), *self._idle))]:
            ray.kill(actor)
        for held in (self._task_queue, self._actor_queue, self._tasks, self._starting, self._busy, self._idle):
            held.clear()

    def _relay(self, raised: list[WorkerWarning]) -> None:
        """Raise the workers' warnings in the driver, each one once however many workers raised it."""
        for warning in raised:
            if warning not in self._warned:
                self._warned.add(warning)
                warnings.warn(warning.message, warning.category, stacklevel=1)

    def _dispatch(self) -> None:
        """Send queued units to Ray, and start or release actors. Actors that Ray cannot place simply stay pending."""
        self._dispatch_tasks()
        while self._actor_queue and self._idle:
            actor, _ = self._idle.pop()
            ticket = self._actor_queue.popleft()
            call = actor.run.options(name=_dashboard_name(ticket))
            self._busy[call.remote(self._packer.pack(ticket.unit), self._setup)] = actor, ticket
        while self._idle and self._should_release(idle_seconds=time.monotonic() - self._idle[0][1]):
            ray.kill(self._idle.pop(0)[0])
        self._start_actors(min(len(self._actor_queue), self._actor_limit - len(self._busy)))

    def _dispatch_tasks(self) -> None:
        """Give each queued task to an idle actor if one can run it, and otherwise to Ray.

        Actors keep their CPUs while idle, and killing one for a short task would mean starting it again later. A task
        that Ray has queued cannot move to an actor, so while no CPU is free it is held here for a few seconds, for
        whichever of the two becomes free first.
        """
        while self._task_queue:
            ticket, queued_at = self._task_queue[0]
            suits_actor = self._actors_share_cpus and ticket.unit.memory <= self._actor_memory
            can_wait = suits_actor and (self._idle or self._busy) and time.monotonic() - queued_at < _HOLD_SECONDS
            if suits_actor and len(self._idle) > len(self._actor_queue):
                self._actor_queue.append(ticket)
            elif len(self._tasks) >= (self._cpus_for_tasks() if can_wait else self._cores or _MAX_TASKS_IN_FLIGHT):
                return
            else:
                task = self._task.options(name=_dashboard_name(ticket), memory=ticket.unit.memory)
                self._tasks[task.remote(self._packer.pack(ticket.unit), self._setup)] = ticket
            self._task_queue.popleft()

    @property
    def _actors_share_cpus(self) -> bool:
        """Whether actors take CPUs that tasks could use. On a private Ray they have their own, and on GPUs none."""
        return not self._cores and self._resources.device == "cpu"

    def _cpus_for_tasks(self) -> float:
        """Return how many tasks can run at once on the CPUs that this run's actors do not hold."""
        if time.monotonic() - self._last_count > _RECOUNT_SECONDS:
            self._cluster_cpus = ray.cluster_resources().get("CPU", 0)
            self._last_count = time.monotonic()
        held = self._resources.threads * (len(self._idle) + len(self._busy))
        return min(max(self._cluster_cpus - held, 0), _MAX_TASKS_IN_FLIGHT)

    def _should_release(self, idle_seconds: float) -> bool:
        """Return whether to release an idle actor: in the end always, and sooner if tasks are waiting for its CPU.

        Small tasks may be over before a new actor could start, so they wait a moment. Tasks that need more memory than
        an actor has, such as model fits, are taken to be long, and get its CPU at once.
        """
        if idle_seconds > _IDLE_SECONDS:
            return True
        if not (self._actors_share_cpus and self._tasks and len(self._tasks) > self._cpus_for_tasks()):
            return False
        has_large_tasks = any(ticket.unit.memory > self._actor_memory for ticket in self._tasks.values())
        return has_large_tasks or idle_seconds > _STARVED_SECONDS

    def _start_actors(self, count: int) -> None:
        """Start actors until `count` of them are starting."""
        while len(self._starting) < count:
            name = f"{self._stage}: actor {uuid.uuid4().hex[:8]}"  # Ray needs each actor's name to be unique.
            actor = self._actor_class.options(**self._actor_request(), name=name, max_restarts=0).remote()
            start = actor.start.options(name=f"{self._stage}: start an actor")
            self._starting[start.remote(self._resources.threads)] = actor

    def _actor_request(self) -> dict[str, int]:
        """Return an actor's resource request.

        A GPU actor asks for no CPU. GPU nodes can then declare none, so the autoscaler never starts one for a task.
        """
        if self._resources.device == "cuda":
            return {"num_cpus": 0, "num_gpus": 1, "memory": self._actor_memory + CUDA_BYTES}
        return {"num_cpus": self._resources.threads, "num_gpus": 0, "memory": self._actor_memory}

    def _note_failed_start(self, error: Exception) -> None:
        self._failed_starts += 1
        if self._failed_starts > (self._resources.retries + 1) * self._actor_limit:
            raise RunError(f"actors keep failing to start: {error}") from error

    def _pending_request(self) -> dict[str, int]:
        """Return the resource request that the run is presumably waiting for."""
        return self._actor_request() if self._starting else _TASK_REQUEST

    def _prompt_autoscaler(self) -> None:
        """Prompt the autoscaler with an empty task, if the cluster lacks the CPUs or GPUs for the pending request.

        The autoscaler ignores a request for memory unless some node type declares its memory. A task that asks for no
        memory brings up one node, on which the real requests can then be placed.
        """
        if self._busy or time.monotonic() - self._last_progress < _PROMPT_AUTOSCALER_SECONDS:
            return
        request = self._pending_request()
        total = ray.cluster_resources()
        lacking = total.get("CPU", 0) < request["num_cpus"] or total.get("GPU", 0) < request["num_gpus"]
        if lacking and (self._prompt_task is None or ray.wait([self._prompt_task], timeout=0)[0]):
            self._prompt_task = ray.remote(lambda: None).options(**request | {"memory": 0}).remote()

    def _make_room_for_tasks(self) -> None:
        """Release an idle actor if no task has started, as the actors may hold the memory that a task needs."""
        if not (self._tasks and self._idle) or time.monotonic() - self._last_progress < _STARVED_SECONDS:
            return
        used = ray.cluster_resources().get("CPU", 0) - ray.available_resources().get("CPU", 0)
        if used <= self._actor_request()["num_cpus"] * (len(self._idle) + len(self._busy)):
            ray.kill(self._idle.pop(0)[0])
            self._last_progress = time.monotonic()

    def _watch_deadline(self) -> list[tuple[Ticket, Receipt | Exception]]:
        """Enforce resources.deadline, since Ray would wait for ever for a hung worker or for missing resources.

        Hung units are returned as failures, to be retried. Missing resources are logged, and raise `RunError` in the
        end.
        """
        now = time.monotonic()
        overdue = now - self._last_progress > self._resources.deadline
        request = self._pending_request()
        is_working = bool(self._tasks)
        if not overdue and (self._busy or now - max(self._last_progress, self._last_notice) < _NOTICE_SECONDS):
            return []
        total = ray.cluster_resources()
        fits = total.get("CPU", 0) >= 1 and total.get("memory", 0) >= TASK_BYTES
        if self._busy or (is_working and fits):
            return self._give_up_on_hung() if overdue else []
        waiting = (
            f"waiting for {'an actor' if self._starting else 'a task'} with {request['num_cpus']} CPU, "
            f"{request['num_gpus']} GPU and {format_bytes(request['memory'])} of memory; the cluster has "
            f"{total.get('CPU', 0):g} CPU, {total.get('GPU', 0):g} GPU and {format_bytes(total.get('memory', 0))}"
        )
        if overdue:
            raise RunError(f"no progress for {self._resources.deadline:g} s (resources.deadline), {waiting}")
        self._last_notice = now
        progress_log.info("%s", waiting)
        return []

    def _give_up_on_hung(self) -> list[tuple[Ticket, Receipt | Exception]]:
        """Kill the workers whose units have no new heartbeat, and return those units as timed out."""
        self._last_progress = time.monotonic()
        hung = []
        for ref, (actor, ticket) in list(self._busy.items()):
            if not self._has_new_heartbeat(ticket):
                ray.kill(actor)
                hung.append(self._busy.pop(ref)[1])
        # A task that is still queued has no heartbeat either, so tasks are cancelled only when nothing is alive.
        alive = [ticket for ticket in self._tasks.values() if self._has_new_heartbeat(ticket)]
        for ref in [] if alive or self._busy else list(self._tasks):
            ray.cancel(ref, force=True)
            hung.append(self._tasks.pop(ref))
        silence = f"its worker showed no sign of life for {self._resources.deadline:g} s (resources.deadline)"
        return [(ticket, TimeoutError(silence)) for ticket in hung]

    def _has_new_heartbeat(self, ticket: Ticket) -> bool:
        """Return whether the unit's heartbeat file has changed since the last check."""
        before = self._heartbeats.get(ticket.unit.name, b"")
        self._heartbeats[ticket.unit.name] = heartbeat_of(ticket.unit).read() or b""
        return before != self._heartbeats[ticket.unit.name]
