"""Count, from the schedd's own log, the requests that it has served."""

import re

#: The settings with which a schedd logs each request.
LOGS_REQUESTS = {"SCHEDD_DEBUG": "D_COMMAND", "MAX_SCHEDD_LOG": 10**9}


def requests_served(condor):
    """Return how many queries of its queue and of its history the schedd has had."""
    log = (condor.config_file.parent / "log/SchedLog").read_text(errors="replace")
    return len(re.findall(r"Calling HandleReq .* \(QUERY_(?:JOB_ADS|SCHEDD_HISTORY)", log))
