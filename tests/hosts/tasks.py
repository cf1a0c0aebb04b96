"""A Celery application with one task waiting for it, and a pool made before its workers fork."""

import os

from celery import Celery, signals

from condor_isolate import WorkerPool

from . import OPTIONS, work

os.makedirs("broker", exist_ok=True)
folders = {"data_folder_in": "broker", "data_folder_out": "broker", "control_folder": "control"}
app = Celery(broker="filesystem://")
app.conf.broker_transport_options = {**folders, "polling_interval": 0.05}
pool = WorkerPool(**OPTIONS)


@app.task
def submit():
    work(pool)


@signals.worker_ready.connect
def _send_task(**details):
    submit.delay()
