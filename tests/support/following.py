"""For tests that follow jobs: count the requests that a schedd has served, and write a DAG."""

import re

#: The settings with which a schedd logs each request.
LOGS_REQUESTS = {"SCHEDD_DEBUG": "D_COMMAND", "MAX_SCHEDD_LOG": 10**9}


def requests_served(condor, kinds="JOB_ADS|SCHEDD_HISTORY"):
    """Return how many queries of its queue and of its history the schedd has had."""
    log = (condor.config_file.parent / "log/SchedLog").read_text(errors="replace")
    return len(re.findall(rf"Calling HandleReq .* \(QUERY_(?:{kinds})", log))


def write_dag(folder):
    """Write a DAG of one job that succeeds, with settings that make DAGMan quick."""
    (folder / "node.sub").write_text(
        "universe = local\nexecutable = /bin/true\ntransfer_executable = false\nqueue\n"
    )
    (folder / "quick.config").write_text("DAGMAN_USER_LOG_SCAN_INTERVAL = 1\n")
    (folder / "flow.dag").write_text("CONFIG quick.config\nJOB A node.sub\n")
    return folder / "flow.dag"
