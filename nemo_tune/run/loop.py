"""The loop: choose, launch, watch, store."""

import logging
from collections.abc import Callable

from nemo_tune.launch import study_notes
from nemo_tune.outcomes import Role
from nemo_tune.policy import reruns
from nemo_tune.policy.scheduler import Launch, Scheduler
from nemo_tune.run.heartbeat import Heartbeat
from nemo_tune.run.monitor import CancelKind, Cancellation, Monitor
from nemo_tune.run.progress import Progress
from nemo_tune.run.rejections import Rejections
from nemo_tune.run.trials import Trials
from nemo_tune.search import Ended
from nemo_tune.search.steps import SCREEN_STEPS
from nemo_tune.space import Space
from nemo_tune.storage import Store

logger = logging.getLogger(__name__)

_MAY_BE_STOPPED = (Role.SEARCH, Role.RECHECK)


class Loop:
    def __init__(
        self,
        space: Space,
        store: Store,
        scheduler: Scheduler,
        monitor: Monitor,
        trials: Trials,
        heartbeat: Heartbeat,
    ) -> None:
        self._space, self._study = space, store.study
        self._monitor, self._trials, self._heartbeat = monitor, trials, heartbeat
        self._rejections = Rejections(space, store)
        self._scheduler = scheduler
        self._has_news = True  # the scheduler's answer may have changed
        self._timed: set[int] = set()

    def run(self, on_progress: Callable[[Progress], object] | None) -> None:
        """To the study's end. Jobs that still run then are cancelled."""
        self._study.end_run(ending := self._search(on_progress))
        self._trials.finish(self._monitor.cancel_all(ending))
        self._look_over()
        state = self._study.state
        doubts = [*state.doubts, *self._scheduler.unfinished()]
        self._study.set_review(state.spoiled, state.findings, doubts)

    def _search(self, on_progress: Callable[[Progress], object] | None) -> str:
        """Returns the sentence that says why it ended."""
        trials, monitor = self._trials, self._monitor
        self._note_space()
        self._look_over()
        monitor.retry.until_done(self._rejections.store_examples)
        while True:
            if ending := self._halt() or self._launch():
                return ending
            if (progress := self._heartbeat.progress(trials.running)) and on_progress:
                on_progress(progress)
            self._heartbeat.beat()
            monitor.wait()
            if ended := monitor.look():
                self._heartbeat.settle()
                trials.finish(ended)
                self._look_over()
                self._has_news = True
            if self._space.spec.search.early_stop:
                self._stop_losers()
            self._note_first_timings()

    def _note_first_timings(self) -> None:
        """They may show that the budget has room for more jobs at once."""
        for number, watch in self._trials.running.items():
            if len(watch.log.step_times) >= SCREEN_STEPS and number not in self._timed:
                self._timed.add(number)
                self._has_news = True

    def _halt(self) -> str | None:
        watches = list(self._trials.running.values())
        has_hope = any(watch.log.steps_run for watch in watches) or self._scheduler.switch_to_try()
        if not has_hope and (record := reruns.repeated_startup_error(self._study)):
            return (
                f"Halted: {reruns.HALT_AFTER} trials died of one error before any had trained. "
                f"{record.reason}"
            )
        return self._scheduler.budget.spent(watches)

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
                choice = self._scheduler.next(trials.running)
                self._rejections.store_proposed(self._scheduler.search.refused)
                if isinstance(choice, Ended):
                    return choice.reason
                if isinstance(choice, Launch):
                    trials.start(choice, self._space, self._scheduler.slow_nodes)
                else:
                    self._has_news = False
        return None

    def _stop_losers(self) -> None:
        evidence = self._scheduler.evidence
        for number, watch in self._trials.running.items():
            record = self._study.records[number]
            if watch.has_new_steps and not watch.verdict and record.role in _MAY_BE_STOPPED:
                running = evidence.observation(record, watch)
                history = evidence.history(self._trials.running)
                if record.role == Role.RECHECK:  # it is judged as if it were new
                    history = [job for job in history if job.candidate != running.candidate]
                if reason := self._scheduler.search.reason_to_stop(running, history):
                    self._monitor.cancel(watch, Cancellation(CancelKind.STOPPED, reason))

    def _look_over(self) -> None:
        review = self._scheduler.look_over()
        for finding in review.findings:
            if finding not in self._study.state.findings:
                logger.info(finding)
        self._study.set_review(review.spoiled, review.findings, review.doubts)

    def _note_space(self) -> None:
        allows = self._scheduler.evidence.allows
        launched = (record for record in self._study.records if record.is_launched)
        outside = [record.number for record in launched if not allows(record)]
        self._study.set_space(self._space, study_notes(self._space), outside)
