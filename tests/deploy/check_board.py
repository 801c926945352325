"""Runs every query of the board against Prometheus, as Grafana would.

This runs in Grafana's container, in Grafana's place. It finds the board and Prometheus through
Grafana's own settings, so it also checks the container's mounts, user and network.
"""

import json
import os
import time
import urllib.parse
import urllib.request
from pathlib import Path

import yaml

PROVISIONING = Path("/etc/grafana/provisioning")


def provisioned(folder, key):
    files = (PROVISIONING / folder).glob("*.yaml")
    return [item for file in files for item in yaml.safe_load(file.read_text())[key]]


def has_data(source, query):
    """Whether a series is above zero. A query that gives only zeros or NaN proves too little."""
    # Grafana's interval for a rate is at least four scrapes.
    scrape_seconds = int(source["jsonData"]["timeInterval"].removesuffix("s"))
    query = query.replace("$__rate_interval", f"{4 * scrape_seconds}s")
    url = f"{source['url']}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
    with urllib.request.urlopen(url, timeout=10) as response:
        return any(
            float(series["value"][1]) > 0 for series in json.load(response)["data"]["result"]
        )


def main():
    assert Path(os.environ["GF_SECURITY_ADMIN_PASSWORD__FILE"]).read_text().strip()
    sources = {source["uid"]: source for source in provisioned("datasources", "datasources")}
    [provider] = provisioned("dashboards", "providers")
    [board] = Path(provider["options"]["path"]).glob("*.json")
    assert board == Path(os.environ["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])

    queries = [
        (sources[panel["datasource"]["uid"]], target["expr"])
        for panel in json.loads(board.read_text())["panels"]
        for target in panel["targets"]
    ]
    assert queries

    deadline = time.monotonic() + 60
    empty = queries
    while empty := [(source, query) for source, query in empty if not has_data(source, query)]:
        assert time.monotonic() < deadline, f"no data for {[query for _, query in empty]}"
        time.sleep(1)
    print(f"each of the board's {len(queries)} queries has data")


main()
