import pytest

from nemo_tune.measure import Log


@pytest.fixture(scope="session")
def nemo_log():
    """NeMo 2's lines for these steps. Unless it is given a time, step n takes n + 1 seconds."""

    def nemo_log(steps, time_s=None, loss=2.5):
        return "".join(
            f"Training epoch 0, iteration {n}/100 | lr: 3e-05 | global_step: {n} | "
            f"reduced_train_loss: {loss} | train_step_timing in s: {time_s or n + 1}\n"
            for n in steps
        )

    return nemo_log


@pytest.fixture(scope="session")
def log_of():
    def log_of(text, window=(80, 100)):
        log = Log(window)
        log.feed(text.encode())
        log.close()
        return log

    return log_of
