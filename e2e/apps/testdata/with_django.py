"""Adds the order whose id is on each line of input, and prints how many the bucket then has."""

import json
import os
import sys
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.db import models

import shards


def database(url: str) -> dict[str, object]:
    parts = urlsplit(url)
    return {"ENGINE": "django.db.backends.postgresql", "HOST": parts.hostname, "PORT": parts.port, "USER": parts.username, "NAME": parts.path[1:]}


databases = {name: database(url) for name, url in json.loads(os.environ["SHARDS"]).items()}
settings.configure(DATABASES={"default": {}, **databases}, SHARDS=list(databases), DATABASE_ROUTERS=["shards.Router"], USE_TZ=True)
django.setup()
shards.RETRY_FOR = 90


class Order(models.Model):
    in_bucket = True
    id = models.BigIntegerField(primary_key=True)
    bucket = models.IntegerField()

    class Meta:
        app_label = "shop"
        db_table = "orders"


try:
    Order.objects.create(id=1, bucket=42)
except RuntimeError:
    pass
else:
    sys.exit("the router let a write past the guard")

for line in sys.stdin:
    with shards.atomic("42"):
        Order.objects.create(id=int(line), bucket=42)
    with shards.atomic("42", read_only=True):
        print(Order.objects.filter(bucket=42).count(), flush=True)
