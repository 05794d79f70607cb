"""The loop: choose, launch, watch, store."""

import logging
from collections.abc import Callable
from dataclasses import replace

from nemo_tune.launch import study_notes
from nemo_tune.policy.evidence import Running
from nemo_tune.policy.scheduler import Launch, Scheduler
from nemo_tune.report.sentences import sentence
from nemo_tune.run.heartbeat import Heartbeat
from nemo_tune.run.monitor import CancelKind, Cancellation, Watch
from nemo_tune.run.progress import Progress
from nemo_tune.run.rejections import Rejections
from nemo_tune.run.trials import Trials
from nemo_tune.search import Ended
from nemo_tune.search.steps import SCREEN_STEPS
from nemo_tune.space import Space
from nemo_tune.storage import Record, Store

logger = logging.getLogger(__name__)


class Loop:
    def __init__(
        self, space: Space, store: Store, scheduler: Scheduler, trials: Trials, heartbeat: Heartbeat
    ) -> None:
        self._space, self._study = space, store.study
        self._monitor, self._trials, self._heartbeat = trials.monitor, trials, heartbeat
        self._rejections = Rejections(space, store)
        self._scheduler = scheduler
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
                on_progress(progress)
            self._heartbeat.beat()
            monitor.wait()
            if ended := monitor.look():
                self._heartbeat.settle()
                trials.finish(ended)
                self._review()
                self._has_news = True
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
                choice = self._scheduler.next(self._running())
                self._rejections.store_proposed(self._scheduler.search.refused)
                if isinstance(choice, Ended):
                    return choice.reason
                if isinstance(choice, Launch):
                    trials.start(choice, self._space, self._scheduler.bad_nodes)
                else:
                    self._has_news = False
        return None

    def _stop_losers(self) -> None:
        running = self._running()
        for number, watch in self._trials.running.items():
            if watch.verdict or not watch.has_new_steps:
                continue
            if reason := self._scheduler.reason_to_stop(running[number], running):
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
