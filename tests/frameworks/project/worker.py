"""The Celery app. Its broker and its results are folders."""

from pathlib import Path

import django
from celery import Celery

django.setup()

from depots import tasks  # noqa: E402, F401

for folder in ("queue", "results"):
    Path(folder).mkdir(exist_ok=True)
app = Celery(broker="filesystem://", backend=Path("results").resolve().as_uri())
app.conf.broker_transport_options = {"data_folder_in": "queue", "data_folder_out": "queue", "polling_interval": 0.1}
app.conf.worker_enable_remote_control = False
