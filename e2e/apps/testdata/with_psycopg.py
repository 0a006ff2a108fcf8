"""Adds the order whose id is on each line of input, and prints how many the bucket then has."""

import json
import os
import sys

from shards import Shards

shards = Shards(json.loads(os.environ["SHARDS"]), retry_for=90)
for line in sys.stdin:
    with shards.transaction("42") as conn:
        conn.execute("INSERT INTO orders (id, bucket) VALUES (%s, 42)", [int(line)])
    with shards.transaction("42", read_only=True) as conn:
        print(conn.execute("SELECT count(*) FROM orders WHERE bucket = 42").fetchall()[0][0], flush=True)
