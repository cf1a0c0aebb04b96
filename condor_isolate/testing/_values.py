"""Values that otherwise only a pool makes, for tests of code that takes them."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # pytest imports this package in every run, which must not cost it the rest.
    from condor_isolate import JobId, JobState, SubmitResult


def job_state(
    state: str = "completed",
    *,
    id: JobId | str = "1.0",
    exit_code: int | None = None,
    signal: int | None = None,
    reason: str | None = None,
    hold_code: int | None = None,
    success_exit_code: int = 0,
    starts: int | None = None,
    wall_seconds: float | None = None,
    cpu_seconds: float | None = None,
    memory_mb: float | None = None,
) -> JobState:
    """Make a `JobState`, as `status` would give it. It has no `ad`.

        assert job_state().ok
        assert job_state(exit_code=3).failed
        assert job_state("held", reason="over its memory").failed

    Args:
        state: A `JobStatus`, or its text.
        id: A `JobId`, or text such as "12.0".
        exit_code: For a completed job. It is 0 unless this or `signal` is given.
        signal: For a job that a signal ended.
        reason: Why the job is held, was removed, or is unknown.
        hold_code: For `as_dict`.
        success_exit_code: The exit code with which the job is `ok`.
        starts: For `as_dict`.
        wall_seconds: For `as_dict`.
        cpu_seconds: For `as_dict`.
        memory_mb: For `as_dict`.

    Raises:
        ValueError: No job can be like that, as one that is idle and has an exit code.
    """
    from condor_isolate._following.state import JobState
    from condor_isolate._following.worker.reports import JobReport
    from condor_isolate._jobs.selecting import single_jobs

    results = [each for each in (exit_code, signal) if each is not None]
    if results and state != "completed":
        raise ValueError("only a completed job has an exit_code or a signal")
    if len(results) > 1:
        raise ValueError("a job has an exit_code or a signal, but never both")
    if state == "completed" and not results:
        exit_code = 0
    ((cluster, proc, origin),) = single_jobs(id)
    assert proc is not None
    report = JobReport(cluster, proc, str(state), exit_code, signal, reason)._replace(
        success_code=success_exit_code,
        hold_code=hold_code,
        starts=starts,
        wall_seconds=wall_seconds,
        cpu_seconds=cpu_seconds,
        memory_mb=memory_mb,
    )
    return JobState(report, origin, None)


def submit_result(cluster: int = 1, count: int = 1, *, schedd: str | None = None) -> SubmitResult:
    """Make a `SubmitResult`, as `submit` would give it. Its `clusterad()` has only `ClusterId`.

    Args:
        cluster: The cluster's number.
        count: How many jobs it has.
        schedd: The name of its schedd.
    """
    from condor_isolate import ClassAd, JobId, SubmitResult

    origin = JobId(cluster, 0, schedd)._origin
    return SubmitResult(cluster, 0, count, ClassAd({"ClusterId": cluster}), origin)
