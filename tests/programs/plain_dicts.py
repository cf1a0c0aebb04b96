"""For each line of input, call `submitMany` with plain dicts, follow the jobs, print the locals."""

import json
import sys

import htcondor


def submit_and_follow(number):
    cluster_ad = {"Cmd": "/bin/true", "JobStatus": 5, **{f"Key{n}": f"v{n}" for n in range(200)}}
    proc_ads = [({"Args": "1", "Number": number}, 1)]
    cluster = schedd.submitMany(cluster_ad, proc_ads)
    seen = []
    while not seen:
        seen = [ad["Key199"] for ad in schedd.xquery(f"ClusterId == {int(cluster)}", ["Key199"])]
    print(json.dumps(locals()), flush=True)


schedd = htcondor.Schedd()
for line in sys.stdin:
    submit_and_follow(int(line))
