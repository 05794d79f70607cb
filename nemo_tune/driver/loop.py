"""The loop: choose, launch, watch, store."""

from collections.abc import Callable

from nemo_tune.driver import reruns
from nemo_tune.driver.heartbeat import Heartbeat
from nemo_tune.driver.monitor import Monitor, Verdict
from nemo_tune.driver.progress import Progress
from nemo_tune.driver.rejections import Rejections
from nemo_tune.driver.result import planned
from nemo_tune.driver.scheduler import Launch, Scheduler
from nemo_tune.driver.trials import Trials
from nemo_tune.launch import study_notes
from nemo_tune.outcomes import Outcome, Role
from nemo_tune.search import Ended
from nemo_tune.search.steps import SCREEN_STEPS
from nemo_tune.space import Space
from nemo_tune.storage import Store


class Loop:
    def __init__(
        self, space: Space, store: Store, monitor: Monitor, trials: Trials, heartbeat: Heartbeat
    ) -> None:
        self._space, self._study = space, store.study
        self._monitor, self._trials, self._heartbeat = monitor, trials, heartbeat
        self._rejections = Rejections(space, store)
        self._scheduler = Scheduler(space, store.study, monitor.launcher.queues_jobs)
        self._has_news = True  # the scheduler's answer may have changed
        self._timed: set[int] = set()

    def run(self, on_progress: Callable[[Progress], object] | None) -> str:
        """Returns the sentence that says why it ended. The caller cancels any jobs left."""
        trials, monitor = self._trials, self._monitor
        self._note_space()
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
        is_training = any(watch.log.steps_run for watch in watches)
        if not is_training and (record := reruns.repeated_startup_error(self._study)):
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
                choice = self._scheduler.next(trials.running)
                self._rejections.store_proposed(self._scheduler.search.refused)
                if isinstance(choice, Ended):
                    return choice.reason
                if isinstance(choice, Launch):
                    record = planned(choice.candidate, choice.role, choice.time_limit_s)
                    trials.start(record, choice.candidate, self._space)
                else:
                    self._has_news = False
        return None

    def _stop_losers(self) -> None:
        for number, watch in self._trials.running.items():
            record = self._study.records[number]
            if watch.has_new_steps and not watch.verdict and record.role == Role.SEARCH:
                running = self._scheduler.observation(record, watch)
                history = self._scheduler.history(self._trials.running)
                if reason := self._scheduler.search.reason_to_stop(running, history):
                    self._monitor.cancel(watch, Verdict("stopped", reason))

    def _note_space(self) -> None:
        launched = (record for record in self._study.records if record.outcome != Outcome.INVALID)
        outside = [record.number for record in launched if not self._scheduler.allows(record)]
        self._study.set_space(self._space, study_notes(self._space), outside)
