"""The commands that can be left to a schedd that builds jobs late. No I/O.

Such a schedd does not build a job from its description. It is sent the cluster's first job and the
commands that vary, and runs the rest of the submit code without the other commands. So a command
goes wrong if its result depends on one that varies, or if a default takes its place. No rule tells
which commands do, and each release adds some. So this file lists those that are known to be safe,
and a job with any other command is built at once.

`tests/integration/test_grouping.py` checks a sample of each listed command on a schedd.
"""

from __future__ import annotations

import re

#: Commands whose result depends on no command that may vary within a cluster.
INDEPENDENT = """
    accounting_group accounting_group_user allowed_execute_duration allowed_job_duration args
    arguments batch_id batch_name checkpoint_destination checkpoint_exit_code concurrency_limits
    concurrency_limits_expr container_image container_target_dir copy_to_spool core_size
    cuda_version description docker_image docker_network_type docker_override_entrypoint
    docker_pull_policy email_attributes encrypt_execute_directory environment error executable
    getenv gpus_maximum_capability gpus_minimum_capability gpus_minimum_memory gpus_minimum_runtime
    hold image_size initial_dir input job_ad_information_attrs job_lease_duration job_machine_attrs
    job_machine_attrs_history_length job_max_vacate_time jobset keep_claim_idle kill_sig
    kill_sig_timeout leave_in_queue log log_xml max_job_retirement_time max_retries
    max_transfer_input_mb max_transfer_output_mb next_job_start_delay nice_user notification
    notify_user on_exit_hold on_exit_hold_reason on_exit_hold_subcode on_exit_remove output
    output_destination output_directory periodic_hold periodic_hold_reason periodic_hold_subcode
    periodic_release periodic_remove periodic_vacate preserve_relative_paths priority project_name
    rank remote_initialdir remove_kill_sig request_cpus request_disk request_gpus request_memory
    require_gpus requirements retry_request_disk retry_request_memory retry_request_memory_max
    retry_until run_as_owner scitokens_file should_transfer_files skip_filechecks stderr stdin
    stdout stream_error stream_input stream_output submit_event_notes success_exit_code
    transfer_checkpoint_files transfer_container transfer_error transfer_executable transfer_input
    transfer_input_files transfer_output transfer_output_files transfer_output_remaps
    transfer_plugins universe use_oauth_services use_scitokens use_x509userproxy
    want_graceful_removal want_io_proxy when_to_transfer_output x509userproxy
""".split()

#: Commands that are safe while this attribute is the same in all the jobs of a cluster.
DEPENDENT = {
    "env": "Environment",
    "retry_request_memory_increase": "RequestMemory",
    "shell": "Arguments",
}

#: Commands that older bindings ignore, by the oldest tested release that knows them. A newer schedd
#: would apply such a command to every job of a cluster but the first, which the bindings build.
_KNOWN_SINCE = {
    (24, 0): """checkpoint_destination docker_override_entrypoint gpus_maximum_capability
        gpus_minimum_capability gpus_minimum_memory gpus_minimum_runtime periodic_vacate""",
    (24, 12): "output_directory shell",
    (25, 14): """project_name retry_request_disk retry_request_memory retry_request_memory_increase
        retry_request_memory_max""",
}

# A custom attribute, and a request for a resource of the site's own, are copied into the job.
_COPIED = re.compile(r"my\..*|request_[a-z0-9]+")
# These custom attributes are an exception: the schedd overwrites them, or fails to build the job.
_REDONE = re.compile(
    r"my\.(commoninput.*|dockersendcredentials|iwd|jobleaseduration|jobstatus|wantcontainer"
    r"|shouldtransferfiles|whentotransferoutput|stream(in|out|err))"
)
# HTCondor takes many commands without their underscores too, such as RequestMemory.
_KNOWN = {name.replace("_", "") for name in (*INDEPENDENT, *DEPENDENT)}
_FIRST_SERIES = {
    name.replace("_", ""): since for since, names in _KNOWN_SINCE.items() for name in names.split()
}


def is_too_new(command: str, series: tuple[int, ...]) -> bool:
    """Whether bindings of this series may ignore the command, which is in lower case."""
    return series < _FIRST_SERIES.get(command.replace("_", ""), ())


def is_safe(command: str, value: str) -> bool:
    """Whether the command, in lower case, can be left to the schedd, if `DEPENDENT` is heeded."""
    if command == "universe":
        return value.lower() != "java"  # There the schedd sets the executable's size to 0.
    if _REDONE.fullmatch(command):
        return False
    return command.replace("_", "") in _KNOWN or bool(_COPIED.fullmatch(command))
