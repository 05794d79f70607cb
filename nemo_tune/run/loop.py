"""The loop: choose, launch, watch, store."""

import logging
from collections.abc import Callable
from dataclasses import replace

from optuna.pruners import BasePruner

from nemo_tune.launch import study_notes
from nemo_tune.policy.evidence import Running
from nemo_tune.policy.scheduler import Launch, Scheduler
from nemo_tune.reports.sentences import sentence
from nemo_tune.run.callbacks import Callbacks
from nemo_tune.run.heartbeat import Heartbeat
from nemo_tune.run.monitor import CancelKind, Cancellation, Watch
from nemo_tune.run.outlook import Outlook
from nemo_tune.run.progress import Progress
from nemo_tune.run.pruning import OwnPruner
from nemo_tune.run.rejections import Rejections
from nemo_tune.run.trials import Trials
from nemo_tune.search import Ended
from nemo_tune.search.steps import SCREEN_STEPS
from nemo_tune.space import Space
from nemo_tune.storage import Record, Store

logger = logging.getLogger(__name__)


class Loop:
    def __init__(
        self,
        space: Space,
        store: Store,
        scheduler: Scheduler,
        trials: Trials,
        heartbeat: Heartbeat,
        callbacks: Callbacks,
        pruner: BasePruner | None = None,
    ) -> None:
        """A pruner takes the place of the search's own stop rule."""
        self._space, self._study = space, store.study
        self._monitor, self._trials, self._heartbeat = trials.monitor, trials, heartbeat
        self._rejections = Rejections(space, store)
        self._scheduler = scheduler
        self._pruner = OwnPruner(pruner, store.study, scheduler.evidence) if pruner else None
        self._callbacks = callbacks
        self._outlook = Outlook(space, store.study)
        self._has_news = True  # the scheduler's answer may have changed
        self._timed: set[int] = set()

    def run(self, on_progress: Callable[[Progress], object] | None) -> None:
        """To the study's end. Jobs that still run then are cancelled."""
        ending = self._search(on_progress)
        self._study.end_run(ending)
        self._trials.finish(self._monitor.cancel_all(ending))
        self._review()
        state = self._study.state
        doubts = [*state.doubts, *self._scheduler.doubts_at_end()]
        self._study.set_review(state.spoiled, state.findings, doubts)
        self._monitor.retry.until_done(self._callbacks.call)

    def _search(self, on_progress: Callable[[Progress], object] | None) -> str:
        """Returns the sentence that says why it ended."""
        trials, monitor = self._trials, self._monitor
        self._note_space()
        self._review()
        monitor.retry.until_done(self._rejections.store_examples)
        while True:
            if ending := self._scheduler.reason_to_end(self._running()) or self._launch():
                return ending
            progress = self._heartbeat.progress(trials.running)
            if progress and on_progress:
                is_brief = monitor.launcher.is_simulated  # the price would take longer than it
                on_progress(progress if is_brief else self._outlook.added_to(progress))
            self._heartbeat.beat()
            monitor.wait()
            if ended := monitor.look():
                self._heartbeat.settle()
                trials.finish(ended)
                self._review()
                self._has_news = True
                with monitor.retry.skipping_outages():
                    self._callbacks.call()
            self._stop_losers()
            self._note_first_timings()

    def _note_first_timings(self) -> None:
        """They may show that the budget has room for more jobs at once."""
        for number, watch in self._trials.running.items():
            if len(watch.log.step_times) >= SCREEN_STEPS and number not in self._timed:
                self._timed.add(number)
                self._has_news = True

    def _running(self) -> Running:
        records = self._study.records
        return {n: _so_far(records[n], watch) for n, watch in self._trials.running.items()}

    def _launch(self) -> str | None:
        """Fill the free places. Returns a sentence once there is nothing more to do."""
        trials = self._trials
        with self._monitor.retry.skipping_outages():
            while (
                trials.submit()
                and self._has_news
                and len(trials.running) < self._space.spec.search.parallel
            ):
                self._monitor.retry.interrupt.raise_if_requested()
                self._rejections.refuse_enqueued()
                choice = self._next()
                self._rejections.store_proposed(self._scheduler.search.refused)
                if isinstance(choice, Ended):
                    return choice.reason
                if isinstance(choice, Launch):
                    trials.start(choice, self._space, self._scheduler.bad_nodes)
                else:
                    self._has_news = False
        return None

    def _next(self) -> Launch | Ended | None:
        """After `study.stop()` the jobs run on, and one more starts only to give a winner."""
        running, scheduler = self._running(), self._scheduler
        if not self._callbacks.has_stopped:
            return scheduler.next(running)
        if running:
            return None
        history = scheduler.evidence.history({})
        finalist = None if self._study.winner else scheduler.search.finalist(history)
        if not finalist or scheduler.budget.shortage(finalist, history, running):
            return Ended("A callback has stopped the study.")
        return Launch(finalist, time_limit_s=scheduler.budget.time_limit_s(finalist, history))

    def _stop_losers(self) -> None:
        running = self._running()
        for number, watch in self._trials.running.items():
            if watch.verdict or not watch.has_new_steps:
                continue
            if self._pruner:
                reason = self._pruner.reason_to_stop(running[number])
            else:
                reason = self._scheduler.reason_to_stop(running[number], running)
            if reason:
                self._monitor.cancel(watch, Cancellation(CancelKind.STOPPED, reason))

    def _review(self) -> None:
        review = self._scheduler.review()
        for finding in review.findings:
            if finding not in self._study.state.findings:
                logger.info(sentence(finding))
        self._study.set_review(review.spoiled, review.findings, review.doubts)

    def _note_space(self) -> None:
        allows = self._scheduler.evidence.allows
        launched = (record for record in self._study.records if record.is_launched)
        outside = [record.number for record in launched if not allows(record)]
        self._study.set_space(self._space, study_notes(self._space), outside)


def _so_far(record: Record, watch: Watch) -> Record:
    """The running trial, with what its job has shown and cost until now."""
    log, startup_s = watch.log, None
    if log.step_times:
        training_s = log.steps_run * min(log.step_times.values())
        startup_s = max(0.0, watch.status.elapsed_s - training_s)
    return replace(
        record,
        steps_run=log.steps_run,
        step_times=log.step_times,
        peak_memory_gb=log.peak_memory_gb,
        startup_s=startup_s,
        gpu_hours=watch.gpu_hours,
    )
